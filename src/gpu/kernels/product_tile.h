// One tile of a product's output: where it is, its sums, and the parts of them if they are split.
#pragma once

#include "gpu/kernels/partials.h"
#include "gpu/kernels/tile.h"

namespace tw::gpu {

// A task's place in the product. The addresses are those of its matrices' origins.
struct ProductTile {
  Index row, column;
  int rows, columns;
  Address left, right, bias, addend, output;

  TW_INLINE ProductTile(const ProductArguments& a, Index index, int most_rows, int most_columns)
      : left(a.left.data),
        right(a.right.data),
        bias(a.bias.data),
        addend(a.addend.data),
        output(a.output.data) {
    move_along(a.interleaved, index);
    const Index row_in_band = take_digit(index, a.band_tiles);
    column = take_digit(index, a.column_tiles) * most_columns;
    row = (take_digit(index, a.bands) * a.band_tiles.value + row_in_band) * most_rows;
    rows = static_cast<int>(min(a.rows - row, most_rows));
    columns = static_cast<int>(min(a.columns - column, most_columns));
    TW_UNROLL for (const BatchAxis& axis : a.batch) move_along(axis, index);
  }

 private:
  TW_INLINE void move_along(const BatchAxis& axis, Index& index) {
    if (axis.size.value == 1) return;
    const Index at = take_digit(index, axis.size);
    left += at * axis.left;
    right += at * axis.right;
    bias += at * axis.bias;
    addend += at * axis.addend;
    output += at * axis.output;
  }
};

template <class T, int Rows, int Columns>
class TileOfSums {
 protected:
  TW_INLINE explicit TileOfSums(const ProductArguments& a)
      : task_(a.pass), tile_(a, task_.tile, Rows, Columns) {}

  static constexpr int kWavesDown = Rows < 64 ? 1 : 2;
  static constexpr int kWaveRows = Rows / kWavesDown, kWaveColumns = Columns * kWavesDown / kWaves;
  using WaveSums = Sums<T, kWaveRows, kWaveColumns>;
  static constexpr int kRun = WaveSums::kRun, kColumnSums = WaveSums::kRuns * kRun;

  TW_INLINE int column(int j) const { return column_ + WaveSums::column(j); }
  TW_INLINE bool has_column(int j) const { return column(j) < tile_.columns; }

  TW_INLINE Partial partial(const Pass& pass, Index split) const {
    return {pass, task_.tile, split, Index{4} * Rows * Columns};
  }

  TW_INLINE void save_partial(const Pass& pass) const {
    const Partial to = partial(pass, task_.split);
    TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      TW_UNROLL for (int i = 0; i < kColumnSums; ++i) to.set(j * kColumnSums + i, sums_.get(i, j));
    }
  }

  // Calls finish(sums, row, place) for each run that exists, where place = locate(its column).
  // Its loops stay rolled, since a copy of the activations for every sum would dwarf the kernel.
  TW_INLINE void for_each_run(const Pass& pass, const auto& locate, const auto& finish) const {
    const bool merging = pass.merging;
    const int slices = merging ? static_cast<int>(pass.slices.value) : 1;  // A power of two.
    const int slice = static_cast<int>(task_.split);
    _Pragma("nounroll") for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      const auto place = locate(tile_.column + column(j));
      _Pragma("nounroll") for (int run = 0; run < WaveSums::kRuns; ++run) {
        const int index = j * WaveSums::kRuns + run, row = row_ + WaveSums::first_row(run);
        if ((index & (slices - 1)) != slice || row >= tile_.rows) continue;
        float values[kRun] = {};
        merging ? add_partials(pass, index * kRun, values) : sums_.copy_run(run, j, values);
        finish(values, row, place);
      }
    }
  }

  // Several splits' loads go out together, since a merge does little but wait for them.
  TW_INLINE void add_partials(const Pass& pass, int first, float (&values)[kRun]) const {
    constexpr int kTogether = 4;
    const Index splits = pass.splits.value;
    _Pragma("nounroll") for (Index split = 0; split < splits; split += kTogether) {
      TW_UNROLL for (int next = 0; next < kTogether; ++next) {
        const bool exists = split + next < splits;
        const Partial from = partial(pass, exists ? split + next : split);
        TW_UNROLL for (int i = 0; i < kRun; ++i) {
          const float part = from.get(first + i);
          values[i] += exists ? part : 0;
        }
      }
    }
  }

  SplitTask task_;
  ProductTile tile_;
  // The wave's.
  int row_ = wave_index() % kWavesDown * kWaveRows,
      column_ = wave_index() / kWavesDown * kWaveColumns;
  WaveSums sums_;
};

}  // namespace tw::gpu
