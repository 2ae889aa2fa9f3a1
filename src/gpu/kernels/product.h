// One tile of a matrix product, with its epilogue: matmul and convolution.
#pragma once

#include "gpu/kernels/activate.h"
#include "gpu/kernels/main_loop.h"
#include "gpu/kernels/product_tile.h"
#include "gpu/kernels/runs.h"

namespace tw::gpu {

struct ResultOffsets {
  Index addend = 0, output = 0;

  TW_INLINE void advance(Index count, Index addend_stride, Index output_stride) {
    *this = {addend + count * addend_stride, output + count * output_stride};
  }
};

// `Operands` provides:
//   read<T>(arguments, tile, first step, run)    calls run(left source, right source, advance),
//                                                and may add a codec for the left one
//   result_offsets(arguments, column)
// and perhaps both of:
//   adjust(arguments, tile, most rows)
//   finish<T>(arguments, tile, sums, row, column)    returns whether it has stored the run itself
template <class T, int Rows, int Columns, Fetch LeftFetch, Fetch RightFetch, class Operands>
class ProductTask : TileOfSums<T, Rows, Columns> {
  using Tile = TileOfSums<T, Rows, Columns>;
  using WaveSums = Tile::WaveSums;
  using Tile::column, Tile::has_column, Tile::kRun, Tile::kColumnSums;
  using Tile::task_, Tile::tile_, Tile::sums_, Tile::row_, Tile::column_;

 public:
  using Arguments = Operands::Arguments;

  TW_INLINE explicit ProductTask(const Arguments& a) : Tile(a), a_(a) { adjust_tile(); }

  TW_INLINE void run() {
    if (tile_.rows <= 0) return;  // The last band may be short.
    if (!a_.pass.merging) {
      multiply();
      if (a_.bias.data != 0 && task_.split == 0) add_bias();
    }
    if (saves_partials(a_.pass)) return this->save_partial(a_.pass);
    finish(reread(a_));
  }

 private:
  static constexpr bool kFuses = requires { &Operands::adjust; };

  TW_INLINE void adjust_tile() {
    if constexpr (kFuses) Operands::adjust(reread(a_), tile_, Rows);
  }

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
          reread(a_), tile_, first, [&](auto& left, auto& right, auto advance, auto... codec) {
            main_loop(block, row_, column_, tiles, left, right, steps, advance, codec...);
          });
      // Found again, so that it holds no registers through the main loop.
      tile_ = ProductTile(reread(a_), task_.tile + uniform(fresh(0U)), Rows, Columns);
      adjust_tile();
      if constexpr (!__is_same(T, F32)) {
        sums_ = block;
        return;
      }
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
        sums_.update(j, [&](int i, float sum) { return sum + block.get(i, j); });
      }
    }
  }

  TW_INLINE void finish(const Arguments& a) const {
    struct Place {
      Index column;
      ResultOffsets offsets;
    };
    this->for_each_run(
        a.pass, [&](Index column) { return Place{column, Operands::result_offsets(a, column)}; },
        [&](float (&values)[kRun], int row, const Place& place) __attribute__((always_inline)) {
          if constexpr (kFuses) {
            if (Operands::template finish<T>(a, tile_, values, row, place.column)) return;
          }
          finish_run(a, values, row, place.offsets);
        });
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
};

// Declares tw_<op>_<type>_<rows>_<left fetch>_<right fetch>.
#define TW_PRODUCT_KERNEL(op, type, T, rows, columns, Operands, left, right)   \
  TW_KERNEL(tw_##op##_##type##_##rows##_##left##_##right, Operands::Arguments, \
            ProductTask<T, rows, columns, Fetch::left, Fetch::right, Operands>)

}  // namespace tw::gpu
