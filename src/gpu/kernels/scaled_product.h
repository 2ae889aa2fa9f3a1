// One tile of a scaled product: the scaling of its sums, and its epilogue.
#pragma once

#include "gpu/kernels/codes.h"
#include "gpu/kernels/main_loop.h"
#include "gpu/kernels/product_tile.h"
#include "gpu/kernels/scaled_arguments.h"

namespace tw::gpu {

TW_INLINE Index quotient(Index index, const Divisor& size) {
  take_digit(index, size);
  return index;
}

// What multiplies a segment's sums, for each row and column of a tile. A thread fetches one of them
// a segment ahead, and all share them through LDS.
template <int Side>
class SumScales {
 public:
  struct Tables {
    alignas(kChunkBytes) float scales[2][2 * Side];
  };

  TW_INLINE SumScales(const ScaledArguments& a, const ProductTile& tile, Tables& tables)
      : tables_(tables), of_(a.operands[side()]), of_tensor_(load_or_one(of_.tensor_scale)) {
    const int count = side() == 0 ? tile.rows : tile.columns;
    const Index row = (side() == 0 ? tile.row : tile.column) + min(place() % Side, count - 1);
    row_ = of_.scales.data + quotient(row, of_.block_rows) * of_.scales.row_stride;
    if (of_.foreign) of_tensor_ *= 2;  // The same bits mean half as much in FNUZ.
  }

  TW_INLINE void fetch(Index term) {
    if (!applies()) return;
    code_ = load_scale(of_.scale_dtype,
                       row_ + quotient(term, of_.block_terms) * of_.scales.column_stride);
  }

  // The table that this replaces was last read before a barrier.
  TW_INLINE void commit() {
    turn_ ^= 1;
    if (thread_index() >= 2 * Side) return;
    const float of_block = applies() ? widen_scale(of_.scale_dtype, code_) : 1;
    store_shared(table() + place(), of_block * of_tensor_);
  }

  // total += the scaled segment, for a wave whose sums start at this row and column.
  template <class WaveSums>
  TW_INLINE void add(WaveSums& total, const WaveSums& segment, int row, int column) const {
    float of_columns[WaveSums::kColumns];
    TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
      of_columns[j] = load_shared(table() + Side + column + WaveSums::column(j));
    }
    TW_UNROLL for (int first = 0; first < WaveSums::kRuns * WaveSums::kRun; first += 4) {
      const int at = row + WaveSums::first_row(first / WaveSums::kRun) + first % WaveSums::kRun;
      const auto of_rows = load_shared(reinterpret_cast<const Vector<float, 4>*>(table() + at));
      TW_UNROLL for (int j = 0; j < WaveSums::kColumns; ++j) {
        TW_UNROLL for (int i = first; i < first + 4; ++i) {
          total.set(
              i, j,
              __builtin_fmaf(segment.get(i, j) * of_rows[i % 4], of_columns[j], total.get(i, j)));
        }
      }
    }
  }

 private:
  TW_INLINE static unsigned place() { return thread_index() % (2 * Side); }
  TW_INLINE static unsigned side() { return uniform(place() / Side); }
  TW_INLINE bool applies() const { return of_.scales.data != 0 && !of_.folds; }
  TW_INLINE float* table() const { return tables_.scales[turn_]; }

  Tables& tables_;
  const ScaledOperand& of_;
  float of_tensor_;
  Address row_;
  Word code_ = 0;
  unsigned turn_ = 0;
};

// `Loading` provides:
//   Element, kSide, kChunks, kFetch    of the tiles in LDS
//   Source(matrix, operand, first row, rows, first term, terms), with advance()
//   Codec{operand}
template <class Loading>
class ScaledTask : TileOfSums<typename Loading::Element, Loading::kSide, Loading::kSide> {
  using T = Loading::Element;
  static constexpr int kSide = Loading::kSide, kTerms = Loading::kChunks * kPerChunk<T>;
  using Tile = TileOfSums<T, kSide, kSide>;
  using Tile::task_, Tile::tile_, Tile::sums_, Tile::row_, Tile::column_, Tile::kRun;

 public:
  TW_INLINE explicit ScaledTask(const ScaledArguments& a) : Tile(a), a_(a) {}

  TW_INLINE void run() {
    if (tile_.rows <= 0) return;
    if (!a_.pass.merging) multiply();
    if (saves_partials(a_.pass)) return this->save_partial(a_.pass);
    finish(reread(a_));
  }

 private:
  using Tiles = OperandTiles<T, kSide, kSide, Loading::kFetch, Loading::kFetch, Loading::kChunks>;
  using Scales = SumScales<kSide>;

  TW_INLINE void multiply() {
    const Index first = task_.split * a_.split_steps;
    const auto steps = static_cast<int>(min(a_.split_steps, a_.steps - first));
    if (steps <= 0) return;
    using Source = Loading::Source;
    using Codec = Loading::Codec;
    Source left(a_.left, a_.operands[0], tile_.row, tile_.rows, first * kTerms, a_.terms);
    Source right(a_.right, a_.operands[1], tile_.column, tile_.columns, first * kTerms, a_.terms);
    typename Tile::WaveSums segment;
    const auto run_steps = [&](const auto& before_step) {
      const auto advance = [&] {
        left.advance();
        right.advance();
        before_step();
      };
      main_loop(segment, row_, column_, shared<Tiles>(), left, right, steps, advance,
                Codec{a_.operands[0]}, Codec{a_.operands[1]});
    };
    if constexpr (kBytes<T> == 2) {
      scale_once(segment, run_steps);
    } else {
      scale_each_segment(first, segment, run_steps);
    }
    // Found again, so that it holds no registers through the main loop.
    tile_ = ProductTile(reread(a_), task_.tile + uniform(fresh(0U)), kSide, kSide);
  }

  // 16-bit operands have had all the scales that change along the sum. Their tiles leave no LDS to
  // spare for a second workgroup, so the other scales take their place afterwards.
  template <class RunSteps>
  TW_INLINE void scale_once(Tile::WaveSums& segment, const RunSteps& run_steps) {
    run_steps([] {});
    Scales scales(a_, tile_, reinterpret_cast<Scales::Tables&>(shared<Tiles>()));
    scales.fetch(0);
    barrier();
    scales.commit();
    barrier();
    scales.add(sums_, segment, row_, column_);
  }

  template <class RunSteps>
  TW_INLINE void scale_each_segment(Index first_step, Tile::WaveSums& segment,
                                    const RunSteps& run_steps) {
    Scales scales(a_, tile_, shared<typename Scales::Tables>());
    scales.fetch(first_step * kTerms);
    scales.commit();
    Index next_segment = first_step;
    const auto segment_steps = static_cast<int>(a_.segment_steps.value);
    int steps_before = segment_steps - static_cast<int>(take_digit(next_segment, a_.segment_steps));
    const auto fetch_next = [&] {
      scales.fetch(min(++next_segment * segment_steps * kTerms, a_.terms - 1));
    };
    fetch_next();
    run_steps([&] {
      if (steps_before-- > 0) return;
      scales.add(sums_, segment, row_, column_);
      segment = {};
      scales.commit();
      fetch_next();
      steps_before = segment_steps - 1;
    });
    scales.add(sums_, segment, row_, column_);
  }

  TW_INLINE void finish(const ScaledArguments& a) const {
    const float factor = inverse_scale(load_or_one(a.output_scale));
    Word peak = 0;
    // With runs of sixteen it is too long to be inlined unasked.
    const auto finish_run = [&](float (&values)[kRun], int row,
                                Index column) __attribute__((always_inline)) {
      const auto run_in = [&](const Matrix& matrix, bool in_chunks) {
        return Run{
            matrix.data + column * matrix.column_stride + (tile_.row + row) * matrix.row_stride,
            matrix.row_stride, tile_.rows - row, in_chunks};
      };
      if (a.bias.data != 0) {
        with_type(a.bias_dtype,
                  [&]<class B>(B) { run_in(a.bias, false).template add_to<B>(values); });
      }
      TW_UNROLL for (int i = 0; i < kRun; ++i) {
        if (row + i < tile_.rows) peak = higher(peak, magnitude_bits(values[i]));
        values[i] *= factor;
      }
      store_run(run_in(a.output, a.output_in_chunks), a.output_dtype, values);
    };
    this->for_each_run(a.pass, [](Index column) { return column; }, finish_run);
    if (a.amax != 0) raise_amax(a.amax, peak);
  }

  const ScaledArguments& a_;
};

}  // namespace tw::gpu
