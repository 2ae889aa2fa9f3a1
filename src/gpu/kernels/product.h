// One tile of a matrix product, with its epilogue: matmul and convolution.
#pragma once

#include "gpu/kernels/activate.h"
#include "gpu/kernels/main_loop.h"
#include "gpu/kernels/partials.h"
#include "gpu/kernels/runs.h"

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

struct ResultOffsets {
  Index addend = 0, output = 0;

  TW_INLINE void advance(Index count, Index addend_stride, Index output_stride) {
    *this = {addend + count * addend_stride, output + count * output_stride};
  }
};

// `Operands` provides:
//   read<T>(arguments, tile, first step, run)    calls run(left source, right source, advance)
//   result_offsets(arguments, column)
template <class T, int Rows, int Columns, Fetch LeftFetch, Fetch RightFetch, class Operands>
class ProductTask {
 public:
  using Arguments = Operands::Arguments;

  TW_INLINE explicit ProductTask(const Arguments& a)
      : a_(a), task_(a.pass), tile_(a, task_.tile, Rows, Columns) {}

  TW_INLINE void run() {
    if (tile_.rows <= 0) return;  // The last band may be short.
    if (!a_.pass.merging) {
      multiply();
      if (a_.bias.data != 0 && task_.split == 0) add_bias();
    }
    if (saves_partials(a_.pass)) return save_partial();
    finish(reread(a_));
  }

 private:
  static constexpr int kWavesDown = Rows < 64 ? 1 : 2;
  static constexpr int kWaveRows = Rows / kWavesDown, kWaveColumns = Columns * kWavesDown / kWaves;
  using WaveSums = Sums<T, kWaveRows, kWaveColumns>;
  static constexpr int kRun = WaveSums::kRun, kColumnSums = WaveSums::kRuns * kRun;

  TW_INLINE int column(int j) const { return column_ + WaveSums::column(j); }
  TW_INLINE bool has_column(int j) const { return column(j) < tile_.columns; }

  // In fp32, a long sum goes in blocks, to keep its accuracy. In the other types the rounding of
  // the operands or the output is far larger, and the registers are better left free.
  TW_INLINE void multiply() {
    auto& tiles = shared<OperandTiles<T, Rows, Columns, LeftFetch, RightFetch>>();
    constexpr Index kBlockSteps = __is_same(T, F32) ? 512 : 1 << 30;
    Index first = task_.split * a_.split_steps;
    const Index end = min(first + a_.split_steps, a_.steps);
    for (; first < end; first += kBlockSteps) {
      const int steps = static_cast<int>(min(end - first, kBlockSteps));
      WaveSums block;
      Operands::template read<T>(
          reread(a_), tile_, first, [&](auto& left, auto& right, auto advance) {
            main_loop(block, row_, column_, tiles, left, right, steps, advance);
          });
      // Found again, so that it holds no registers through the main loop.
      tile_ = ProductTile(reread(a_), task_.tile + uniform(fresh(0U)), Rows, Columns);
      if constexpr (!__is_same(T, F32)) {
        sums_ = block;
        return;
      }
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
        sums_.update(j, [&](int i, float sum) { return sum + block.get(i, j); });
      }
    }
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, task_.tile, split, Index{4} * Rows * Columns};
  }

  TW_INLINE void save_partial() const {
    const Partial to = partial(task_.split);
    TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      TW_UNROLL for (int i = 0; i < kColumnSums; ++i) to.set(j * kColumnSums + i, sums_.get(i, j));
    }
  }

  // Its loops stay rolled, since a copy of the activations for every sum would dwarf the kernel.
  TW_INLINE void finish(const Arguments& a) const {
    const bool merging = a.pass.merging;
    const int slices = merging ? static_cast<int>(a.pass.slices.value) : 1;  // A power of two.
    const int slice = static_cast<int>(task_.split);
    _Pragma("nounroll") for (int j = 0; j < WaveSums::kColumns; ++j) {
      if (!has_column(j)) continue;
      const ResultOffsets offsets = Operands::result_offsets(a, tile_.column + column(j));
      _Pragma("nounroll") for (int run = 0; run < WaveSums::kRuns; ++run) {
        const int index = j * WaveSums::kRuns + run, row = row_ + WaveSums::first_row(run);
        if ((index & (slices - 1)) != slice || row >= tile_.rows) continue;
        float values[kRun] = {};
        merging ? add_partials(index * kRun, values) : sums_.copy_run(run, j, values);
        finish_run(a, values, row, offsets);
      }
    }
  }

  // Several splits' loads go out together, since a merge does little but wait for them.
  TW_INLINE void add_partials(int first, float (&values)[kRun]) const {
    constexpr int kTogether = 4;
    const Index splits = a_.pass.splits.value;
    _Pragma("nounroll") for (Index split = 0; split < splits; split += kTogether) {
      TW_UNROLL for (int next = 0; next < kTogether; ++next) {
        const bool exists = split + next < splits;
        const Partial from = partial(exists ? split + next : split);
        TW_UNROLL for (int i = 0; i < kRun; ++i) {
          const float part = from.get(first + i);
          values[i] += exists ? part : 0;
        }
      }
    }
  }

  TW_INLINE void finish_run(const Arguments& a, float (&values)[kRun], int row,
                            const ResultOffsets& offsets) const {
    const auto run_in = [&](Address column, const Matrix& matrix, bool in_chunks) {
      return Run{column + (tile_.row + row) * matrix.row_stride, matrix.row_stride,
                 tile_.rows - row, in_chunks};
    };
    const bool fp32 = kBytes<T> == 4 || a.fp32_result;
    if (a.addend.data != 0) {
      const Run addend = run_in(tile_.addend + offsets.addend, a.addend, a.addend_in_chunks);
      fp32 ? addend.add_to<F32>(values) : addend.add_to<T>(values);
    }
    activate(a.activation, values);
    const Run output = run_in(tile_.output + offsets.output, a.output, a.output_in_chunks);
    fp32 ? output.store<F32>(values) : output.store<T>(values);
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
      const int row = row_ + WaveSums::first_row(i / kRun) + i % kRun;
      const float added =
          load_element<T>(or_zeros(row < tile_.rows, start + row * bias.row_stride));
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j)
          sums_.set(i, j, sums_.get(i, j) + added);
    }
  }

  const Arguments& a_;
  SplitTask task_;
  ProductTile tile_;
  // The wave's.
  int row_ = wave_index() % kWavesDown * kWaveRows,
      column_ = wave_index() / kWavesDown * kWaveColumns;
  WaveSums sums_;
};

// Declares tw_<op>_<type>_<rows>_<left fetch>_<right fetch>.
#define TW_PRODUCT_KERNEL(op, type, T, rows, columns, Operands, left, right)   \
  TW_KERNEL(tw_##op##_##type##_##rows##_##left##_##right, Operands::Arguments, \
            ProductTask<T, rows, columns, Fetch::left, Fetch::right, Operands>)

}  // namespace tw::gpu
