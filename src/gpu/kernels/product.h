// One square tile of a matrix product, with its bias and its output: matmul and convolution.
#pragma once

#include "gpu/kernels/main_loop.h"
#include "gpu/kernels/partials.h"

namespace tw::gpu {

// A task's place in the product. The addresses are those of its matrices' origins.
struct ProductTile {
  Index row, column;
  int rows, columns;
  Address left, right, bias, output;

  TW_INLINE ProductTile(const ProductArguments& a, Index index, int side)
      : left(a.left.data), right(a.right.data), bias(a.bias.data), output(a.output.data) {
    const Index row_in_band = take_digit(index, a.band_tiles);
    column = take_digit(index, a.column_tiles) * side;
    row = (take_digit(index, a.bands) * a.band_tiles.value + row_in_band) * side;
    rows = static_cast<int>(min(a.rows - row, side));
    columns = static_cast<int>(min(a.columns - column, side));
    TW_UNROLL for (const BatchAxis& axis : a.batch) {
      const Index at = take_digit(index, axis.size);
      left += at * axis.left;
      right += at * axis.right;
      bias += at * axis.bias;
      output += at * axis.output;
    }
  }
};

// `Operands` provides:
//   read<T>(arguments, tile, first step, run)    calls run(left source, right source, advance)
//   output_offset(arguments, column)
template <class T, int Side, Fetch LeftFetch, Fetch RightFetch, class Operands>
class ProductTask {
 public:
  using Arguments = Operands::Arguments;

  TW_INLINE explicit ProductTask(const Arguments& a)
      : a_(a), task_(a.pass), tile_(a, task_.tile, Side) {}

  TW_INLINE void run() {
    if (tile_.rows <= 0) return;  // The last band may be short.
    if (a_.pass.merging) {
      for (Index split = 0; split < a_.pass.splits.value; ++split) add_partial(split);
    } else {
      multiply();
    }
    if (saves_partials(a_.pass)) return save_partial();
    if (a_.bias.data != 0) add_bias();
    TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      const Address to = tile_.output + (tile_.row + row_) * a_.output.row_stride +
                         Operands::output_offset(a_, tile_.column + column(j));
      sums_.store(j, to, a_.output.row_stride, a_.output_in_chunks, tile_.rows - row_);
    }
  }

 private:
  static constexpr int kWaveRows = Side / 2, kWaveColumns = Side / (kWaves / 2);
  using WaveSums = Sums<T, kWaveRows, kWaveColumns>;
  static constexpr int kColumnSums = WaveSums::kRuns * WaveSums::kRun;

  TW_INLINE int column(int j) const { return column_ + WaveSums::column(j); }
  TW_INLINE bool has_column(int j) const { return column(j) < tile_.columns; }

  // In fp32, a long sum goes in blocks, to keep its accuracy. In 16 bits the rounding of the output
  // is far larger, and the registers are better left free.
  TW_INLINE void multiply() {
    auto& tiles = shared<OperandTiles<T, Side, Side, LeftFetch, RightFetch>>();
    constexpr Index kBlockSteps = kBytes<T> == 4 ? 512 : 1 << 30;
    Index first = task_.split * a_.split_steps;
    const Index end = min(first + a_.split_steps, a_.steps);
    for (; first < end; first += kBlockSteps) {
      const int steps = static_cast<int>(min(end - first, kBlockSteps));
      WaveSums block;
      Operands::template read<T>(
          reread(a_), tile_, first, [&](auto& left, auto& right, auto advance) {
            main_loop(block, row_, column_, tiles, left, right, steps, advance);
          });
      if constexpr (kBytes<T> == 2) {
        sums_ = block;
        return;
      }
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
        sums_.update(j, [&](int i, float sum) { return sum + block.get(i, j); });
      }
    }
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, task_.tile, split, 4 * Side * Side};
  }

  TW_INLINE void save_partial() const {
    const Partial to = partial(task_.split);
    TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      TW_UNROLL for (int i = 0; i < kColumnSums; ++i) to.set(j * kColumnSums + i, sums_.get(i, j));
    }
  }

  TW_INLINE void add_partial(Index split) {
    const Partial from = partial(split);
    TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      sums_.update(j, [&](int i, float sum) { return sum + from.get(j * kColumnSums + i); });
    }
  }

  // The bias varies along the rows or along the columns, never both.
  TW_INLINE void add_bias() {
    const Matrix& bias = a_.bias;
    const Address start =
        tile_.bias + tile_.row * bias.row_stride + tile_.column * bias.column_stride;
    if (bias.row_stride == 0) {
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
        const float added =
            load_element<T>(or_zeros(has_column(j), start + column(j) * bias.column_stride));
        sums_.update_vectors(j, [&](auto sums) { return sums + added; });
      }
      return;
    }
    TW_UNROLL for (int i = 0; i < kColumnSums; ++i) {
      const int row = row_ + WaveSums::first_row(i / WaveSums::kRun) + i % WaveSums::kRun;
      const float added =
          load_element<T>(or_zeros(row < tile_.rows, start + row * bias.row_stride));
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j)
          sums_.set(i, j, sums_.get(i, j) + added);
    }
  }

  const Arguments& a_;
  SplitTask task_;
  ProductTile tile_;
  int row_ = wave_index() % 2 * kWaveRows,
      column_ = wave_index() / 2 * kWaveColumns;  // The wave's.
  WaveSums sums_;
};

// Declares tw_<op>_<type>_<side>_<left fetch>_<right fetch>, for both sides of tile.
#define TW_PRODUCT_KERNELS(op, Operands, type, T, left, right) \
  TW_PRODUCT_KERNEL(op, Operands, type, T, 128, left, right)   \
  TW_PRODUCT_KERNEL(op, Operands, type, T, 64, left, right)
#define TW_PRODUCT_KERNEL(op, Operands, type, T, side, left, right)            \
  TW_KERNEL(tw_##op##_##type##_##side##_##left##_##right, Operands::Arguments, \
            ProductTask<T, side, Fetch::left, Fetch::right, Operands>)

}  // namespace tw::gpu
