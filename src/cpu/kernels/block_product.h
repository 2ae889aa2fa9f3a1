// The cache-blocked product under matmul and convolution. They differ only in how operands load.
//
// The left operand is a patch of words in which element (i, k) lies at row_offsets[i] +
// depth_offsets[k]. For a matrix that is a row and a column; for a convolution it is a pixel and a
// tap, so overlapping windows share their words.
#pragma once

#include "cpu/kernels/pack.h"
#include "cpu/kernels/prefetch.h"

namespace tw::cpu::TW_ISA {

// The right operand is packed this many columns at a time, which stay in the L2 cache.
constexpr Index kPanelColumns = 128;

struct BlockBuffers {
  PrefetchQueue next_operands, next_outputs;

  alignas(kLineBytes) float panel[kMaxDepthBlock * kPanelColumns];
  alignas(kLineBytes) std::int32_t row_offsets[kBlockRows];
  alignas(kLineBytes) std::int32_t depth_offsets[kMaxDepthBlock];
  alignas(kLineBytes) Index output_offsets[kBlockRows], addend_offsets[kBlockRows];
  // Unless this is zero, the depth is taps of so many words, and each row has a bit for each tap.
  // A clear bit promises that the patch is zero there.
  Index tap_words;
  std::uint64_t live_taps[kBlockRows];
  alignas(kLineBytes) float row_sums[kBlockRows + kLineWords];
  alignas(kLineBytes) float patch[kPatchWords + kBlockRows * 2 * kLineWords];
  alignas(kLineBytes) float sums[kBlockRows * kBlockColumns];
};

// Multiplies some rows of the patch by the panel, into rows of sums that are `step` words apart.
template <class Format>
void multiply_panel(BlockBuffers& buffers, Index first_row, Index rows, Index columns, Index words,
                    float* sums, Index step, bool add);

// `operands` provides:
//   load_patch(block)             fills the patch and its offsets, and returns the depth in words
//   load_panel(column, columns, strip_words)    fills the panel's strips, for the same block
//   queue_patch(block), queue_panel(block, column, columns)    name what those two will read; the
//                                                              block may be one past the last
//   for_each_output(row, rows, column, body)    calls body(first, rows, result) for parts of the
//                                               result that have even strides, and that unpack()
//                                               takes
template <class Format, class Operands>
void block_product(Operands& operands, BlockBuffers& buffers, Index rows, Index columns,
                   Index depth_blocks) {
  // Finished sums are stored while they are still in cache. Whole tiles and whole cache lines.
  constexpr Index kChunkRows = 96;
  const auto panel_width = [&](Index column) { return min(kPanelColumns, columns - column); };
  buffers.tap_words = 0;
  for (Index block = 0; block < depth_blocks; ++block) {
    const Index words = operands.load_patch(block);
    const bool last_block = block + 1 == depth_blocks;
    for (Index column = 0; column < columns; column += kPanelColumns) {
      const Index width = panel_width(column), step = round_up(width, kLanes);

      clear_spare_lanes(buffers.panel, width, words, words * kTileColumns);
      operands.load_panel(column, width, words * kTileColumns);

      buffers.next_operands.clear();
      if (column + width < columns) {
        operands.queue_panel(block, column + width, panel_width(column + width));
      } else {
        operands.queue_patch(block + 1);
        operands.queue_panel(block + 1, 0, panel_width(0));
      }

      for (Index row = 0; row < rows; row += kChunkRows) {
        const Index height = min(kChunkRows, rows - row);
        float* sums = buffers.sums + (depth_blocks > 1 ? column * rows + row * step : 0);
        buffers.next_outputs.clear();
        if (last_block) {
          operands.for_each_output(row, height, column,
                                   [&](Index, Index count, const auto& result) {
                                     buffers.next_outputs.add(result.output, count, width);
                                   });
        }
        multiply_panel<Format>(buffers, row, height, width, words, sums, step, block > 0);
        if (!last_block) continue;
        operands.for_each_output(row, height, column,
                                 [&](Index first, Index count, const auto& result) {
                                   unpack(sums + first * step, step, count, width, result);
                                 });
      }
    }
  }
}

}  // namespace tw::cpu::TW_ISA
