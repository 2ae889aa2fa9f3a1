#include "cpu/kernels/block_product.h"

namespace tw::cpu::TW_ISA {
namespace {

// What a tile sums. Each calls body(begin, end, lines to fetch) for its ranges of words. The tile
// takes the lines itself: passed through the stack, they would stall its start.
struct AllTerms {
  Index words;
  PrefetchQueue& queue;

  template <class Body>
  TW_INLINE void for_each_range(const Body& body) const {
    body(0, words, queue.take(words));
  }
};

struct LiveTerms {
  std::uint64_t taps;
  Index tap_words;
  PrefetchQueue& queue;

  template <class Body>
  TW_INLINE void for_each_range(const Body& body) const {
    for (std::uint64_t left = taps; left != 0; left &= left - 1) {
      const Index begin = __builtin_ctzll(left) * tap_words;
      body(begin, begin + tap_words, queue.take(tap_words));
    }
  }
};

template <class Format, int Rows, int Vectors, class Terms>
[[gnu::noinline]] void multiply_tile(const BlockBuffers& buffers, Index first_row, Strip strip,
                                     float* sums, Index step, bool add, const Terms& terms) {
  const float* rows[Rows];
  unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
    rows[i] = buffers.patch + buffers.row_offsets[first_row + i];
    // Hides the common base, which the compiler would otherwise add to every offset in the loop.
    asm("" : "+r"(rows[i]));
    __builtin_prefetch(sums + i * step, 1);
  });
  const std::int32_t* offsets = buffers.depth_offsets;

  Tile<Format, Rows, Vectors> tile;
  terms.for_each_range([&](Index begin, Index end, Lines lines) TW_INLINE_LAMBDA {
    tile.accumulate(
        begin, end, [&](Index i, Index k) TW_INLINE_LAMBDA { return splat(rows[i][offsets[k]]); },
        strip, lines);
  });
  tile.save(sums, step, add);
}

}  // namespace

template <class Format>
void multiply_panel(BlockBuffers& buffers, Index first_row, Index rows, Index columns, Index words,
                    float* sums, Index step, bool add) {
  const auto multiply = [&](Index row, Index column, auto tile_rows, auto vectors) {
    PrefetchQueue& queue =
        buffers.next_outputs.empty() ? buffers.next_operands : buffers.next_outputs;
    const auto sum = [&](const auto& terms) {
      multiply_tile<Format, tile_rows, vectors>(buffers, first_row + row,
                                                {buffers.panel + column * words},
                                                sums + row * step + column, step, add, terms);
    };
    if (buffers.tap_words == 0) return sum(AllTerms{words, queue});
    std::uint64_t taps = 0;
    for (Index i = 0; i < tile_rows; ++i) taps |= buffers.live_taps[first_row + row + i];
    sum(LiveTerms{taps, buffers.tap_words, queue});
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
