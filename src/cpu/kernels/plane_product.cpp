#include "cpu/kernels/plane_product.h"

#include "cpu/kernels/tile.h"

namespace tw::cpu::TW_ISA {
namespace {

// The place of lane `index` of the first item, in a plane with `items` of them.
TW_INLINE Index lane_offset(Index index, Index items) {
  return index / kLine * items * kLine + index % kLine;
}

template <bool SumsTiles, int Rows, int Vectors>
TW_INLINE void multiply_tile(const PlaneProduct& p, const float* left, const float* right,
                             float* sums, Index row, Lines lines) {
  const Index tiles = p.layout.left.items, depth = SumsTiles ? p.tiles : p.channels;
  const Index right_items = p.layout.right.items, sum_items = p.layout.sums.items;
  const auto sum_at = [&](Index i, Index j) TW_INLINE_LAMBDA {
    return sums + (row + i) * kLine + lane_offset(j * kLanes, sum_items);
  };
  const float* rows[Rows];
  unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
    rows[i] = left + (SumsTiles ? lane_offset(row + i, tiles) : (row + i) * kLine);
    __builtin_prefetch(sum_at(i, 0), 1);
  });

  Tile<Floats, Rows, Vectors> tile;
  const auto accumulate = [&](Index first, Index count) TW_INLINE_LAMBDA {
    const Index moved = first * (SumsTiles ? kLine : tiles);
    tile.accumulate(
        0, count,
        [&](Index i, Index k)
            TW_INLINE_LAMBDA { return splat(rows[i][moved + k * (SumsTiles ? kLine : 1)]); },
        [&](Index k, Index j) TW_INLINE_LAMBDA {
          return load(right + (first + k) * kLine + lane_offset(j * kLanes, right_items));
        });
  };
  Index first = 0;
  for (; first + kLine <= depth; first += kLine) {
    unroll<kLine / Lines::kTermsApart>([&](auto) TW_INLINE_LAMBDA { lines.fetch_one(); });
    accumulate(first, kLine);
  }
  accumulate(first, depth - first);
  if (p.add) {
    tile.for_each([&](Index i, Index j, Vec sum)
                      TW_INLINE_LAMBDA { store(sum_at(i, j), load(sum_at(i, j)) + sum); });
  } else {
    tile.for_each([&](Index i, Index j, Vec sum) TW_INLINE_LAMBDA { store(sum_at(i, j), sum); });
  }
}

template <bool SumsTiles, int Vectors>
[[gnu::noinline]] void multiply_strip(const PlaneProduct& p, const float* left, const float* right,
                                      float* sums, PrefetchQueue& queue) {
  const Index whole_lines = (SumsTiles ? p.tiles : p.channels) / kLine * kLine;
  for_each_row_tile(SumsTiles ? p.channels : p.tiles, [&](Index row, auto rows) TW_INLINE_LAMBDA {
    multiply_tile<SumsTiles, rows, Vectors>(p, left, right, sums, row, queue.take(whole_lines));
  });
}

}  // namespace

void multiply_planes(const PlaneProduct& p, PrefetchQueue& queue) {
  const TransformLayout& layout = p.layout;
  for (Index plane = 0; plane < p.products; ++plane) {
    const float* left = p.left + plane * layout.left.step;
    for (Index filter = 0; filter < p.filters; filter += kTileColumns) {
      const float* right =
          p.right + plane * layout.right.step + lane_offset(filter, layout.right.items);
      float* sums = p.sums + plane * layout.sums.step + lane_offset(filter, layout.sums.items);
      with_strip_vectors(p.filters - filter, [&](auto vectors) {
        (p.sums_tiles ? multiply_strip<true, vectors>
                      : multiply_strip<false, vectors>)(p, left, right, sums, queue);
      });
    }
  }
}

void multiply_lanes(const PlaneProduct& p) {
  const TransformLayout& layout = p.layout;
  const Index right_next = p.sums_tiles ? kLine : 0, sum_next = p.sums_tiles ? 0 : kLine;
  for (Index plane = 0; plane < p.products; ++plane) {
    for (Index tile = 0; tile < p.tiles; ++tile) {
      const float* left = p.left + plane * layout.left.step + tile * kLine;
      const float* right = p.right + plane * layout.right.step + tile * right_next;
      float* sums = p.sums + plane * layout.sums.step + tile * sum_next;
      const bool add = p.add || (p.sums_tiles && tile > 0);
      for (Index lane = 0; lane < kLine; lane += kLanes) {
        const Vec before = add ? load(sums + lane) : Vec{};
        store(sums + lane, before + load(left + lane) * load(right + lane));
      }
    }
  }
}

}  // namespace tw::cpu::TW_ISA
