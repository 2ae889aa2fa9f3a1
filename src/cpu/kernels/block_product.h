// The cache-blocked product under matmul and convolution. They differ only in how operands load.
//
// The left operand is a patch of words in which element (i, k) lies at row_offsets[i] +
// depth_offsets[k]. For a matrix that is a row and a column; for a convolution it is a pixel and a
// tap, so overlapping windows share their words.
#pragma once

#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {

// The right operand is packed this many columns at a time, which stay in the L2 cache.
constexpr Index kPanelColumns = 128;

struct BlockBuffers {
  alignas(kLineBytes) float panel[kMaxDepthBlock * kPanelColumns];
  alignas(kLineBytes) std::int32_t row_offsets[kBlockRows];
  alignas(kLineBytes) std::int32_t depth_offsets[kMaxDepthBlock];
  alignas(kLineBytes) Index output_offsets[kBlockRows];
  alignas(kLineBytes) float patch[kPatchWords + kBlockRows * 2 * kLineWords];
  alignas(kLineBytes) float sums[kBlockRows * kBlockColumns];
};

// Multiplies some rows of the patch by the panel, into rows of sums that are `step` words apart.
template <class Format>
void multiply_panel(const BlockBuffers& buffers, Index first_row, Index rows, Index columns,
                    Index words, float* sums, Index step, bool add);

// `operands` provides:
//   load_patch(block)                     fills the patch and offsets; returns the depth in words
//   load_panel(column, columns, strip_words)  fills the panel's strips for the same block
//   store(row, rows, column, columns, sums, step)
template <class Format, class Operands>
void block_product(Operands& operands, BlockBuffers& buffers, Index rows, Index columns,
                   Index depth_blocks) {
  // Finished sums are stored while they are still in cache. Whole tiles and whole cache lines.
  constexpr Index kChunkRows = 96;
  for (Index block = 0; block < depth_blocks; ++block) {
    const Index words = operands.load_patch(block);
    for (Index column = 0; column < columns; column += kPanelColumns) {
      const Index width = min(kPanelColumns, columns - column), step = round_up(width, kLanes);
      clear_spare_lanes(buffers.panel, width, words, words * kTileColumns);
      operands.load_panel(column, width, words * kTileColumns);

      for (Index row = 0; row < rows; row += kChunkRows) {
        const Index height = min(kChunkRows, rows - row);
        float* sums = buffers.sums + (depth_blocks > 1 ? column * rows + row * step : 0);
        multiply_panel<Format>(buffers, row, height, width, words, sums, step, block > 0);
        if (block + 1 == depth_blocks) operands.store(row, height, column, width, sums, step);
      }
    }
  }
}

}  // namespace tw::cpu::TW_ISA
