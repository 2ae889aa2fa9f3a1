// The cache-blocked product under matmul and convolution. They differ only in how operands load.
//
// The left operand is a patch of words in which element (i, k) lies at row_offsets[i] +
// depth_offsets[k]. For a matrix that is a row and a column; for a convolution it is a pixel and a
// tap, so overlapping windows share their words.
#pragma once

#include "cpu/kernels/pack.h"
#include "cpu/kernels/prefetch.h"

namespace tw::cpu::TW_ISA {

// Part of a panel's sums, from `word` on, with rows that are `step` words apart.
struct SumsPart {
  Index word, step, rows, columns;
};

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
//   panels(), panel_width(panel)  how the columns are cut, into at most kPanelColumns each
//   load_patch(block)             fills the patch and its offsets, and returns the depth in words
//   load_panel(panel, strip_words)                  fills the panel's strips, for the same block
//   queue_patch(block), queue_panel(block, panel)   name what those two will read; the block may be
//                                                   one past the last
//   for_each_output(row, panel, sums, body)         calls body(part, result) for each part whose
//                                                   result has even strides; unpack() takes them
template <class Format, class Operands>
void block_product(Operands& operands, BlockBuffers& buffers, Index rows) {
  // Finished sums are stored while they are still in cache. Whole tiles and whole cache lines.
  constexpr Index kChunkRows = 96;
  const Index depth_blocks = operands.depth_blocks(), panels = operands.panels();
  buffers.tap_words = 0;
  for (Index block = 0; block < depth_blocks; ++block) {
    const Index words = operands.load_patch(block);
    const bool last_block = block + 1 == depth_blocks;
    for (Index panel = 0; panel < panels; ++panel) {
      const Index width = operands.panel_width(panel), step = round_up(width, kLanes);

      clear_spare_lanes(buffers.panel, width, words, words * kTileColumns);
      operands.load_panel(panel, words * kTileColumns);

      buffers.next_operands.clear();
      if (panel + 1 < panels) {
        operands.queue_panel(block, panel + 1);
      } else {
        operands.queue_patch(block + 1);
        operands.queue_panel(block + 1, 0);
      }

      for (Index row = 0; row < rows; row += kChunkRows) {
        const Index word = depth_blocks > 1 ? panel * kPanelColumns * rows + row * step : 0;
        const SumsPart chunk{word, step, min(kChunkRows, rows - row), width};
        buffers.next_outputs.clear();
        if (last_block) {
          operands.for_each_output(row, panel, chunk, [&](SumsPart part, const auto& result) {
            buffers.next_outputs.add(result.output, part.rows, part.columns);
          });
        }
        multiply_panel<Format>(buffers, row, chunk.rows, width, words, buffers.sums + word, step,
                               block > 0);
        if (!last_block) continue;
        operands.for_each_output(row, panel, chunk, [&](SumsPart part, const auto& result) {
          unpack(buffers.sums + part.word, part.step, part.rows, part.columns, result);
        });
      }
    }
  }
}

}  // namespace tw::cpu::TW_ISA
