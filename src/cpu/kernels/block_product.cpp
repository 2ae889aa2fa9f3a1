#include "cpu/kernels/block_product.h"

namespace tw::cpu::TW_ISA {
namespace {

template <class Format, int Rows, int Vectors>
[[gnu::noinline]] void multiply_tile(const BlockBuffers& buffers, Index first_row, Strip strip,
                                     Index words, float* sums, Index step, bool add, Lines lines) {
  const float* rows[Rows];
  unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
    rows[i] = buffers.patch + buffers.row_offsets[first_row + i];
    // Hides the common base, which the compiler would otherwise add to every offset in the loop.
    asm("" : "+r"(rows[i]));
    __builtin_prefetch(sums + i * step, 1);
  });
  const std::int32_t* offsets = buffers.depth_offsets;

  Tile<Format, Rows, Vectors> tile;
  tile.accumulate(
      0, words, [&](Index i, Index k) TW_INLINE_LAMBDA { return splat(rows[i][offsets[k]]); },
      strip, lines);
  tile.save(sums, step, add);
}

}  // namespace

template <class Format>
void multiply_panel(BlockBuffers& buffers, Index first_row, Index rows, Index columns, Index words,
                    float* sums, Index step, bool add) {
  const auto multiply = [&](Index row, Index column, auto tile_rows, auto vectors) {
    PrefetchQueue& queue =
        buffers.next_outputs.empty() ? buffers.next_operands : buffers.next_outputs;
    multiply_tile<Format, tile_rows, vectors>(
        buffers, first_row + row, {buffers.panel + column * words}, words,
        sums + row * step + column, step, add, queue.take(words));
  };
  Index done = 0;
  for (; columns <= kLanes && done + kNarrowTileRows <= rows; done += kNarrowTileRows) {
    multiply(done, 0, Constant<kNarrowTileRows>{}, Constant<1>{});
  }
  for_each_row_tile(rows - done, [&](Index row, auto tile_rows) {
    for (Index column = 0; column < columns; column += kTileColumns) {
      with_strip_vectors(columns - column,
                         [&](auto vectors) { multiply(done + row, column, tile_rows, vectors); });
    }
  });
}

template void multiply_panel<Floats>(BlockBuffers&, Index, Index, Index, Index, float*, Index,
                                     bool);
#ifdef TW_BF16_DOT
template void multiply_panel<Bf16Pairs>(BlockBuffers&, Index, Index, Index, Index, float*, Index,
                                        bool);
#endif

}  // namespace tw::cpu::TW_ISA
