// Winograd's method: the transforms as passes of their own, and the whole method in one kernel.
#include "gpu/kernels/partials.h"
#include "gpu/kernels/transform_task.h"

namespace tw::gpu {

// One small matrix along each axis of the tile in LDS.
struct Winograd {
  static constexpr bool kComplex = false;

  TW_INLINE static void forward(const TileArguments& a) {
    int gap = 1 << a.seating.lane_bits();
    _Pragma("nounroll") for (int axis = kBoxAxes - 1; axis >= 0; --axis) {
      const int side = a.sides[axis].value;
      if (side == 1) continue;
      const int lines = (a.points << a.seating.lane_bits()) / side;
      if (side == winograd::kSmallTile) {
        multiply_lines<winograd::kSmallTile>(a.matrices[axis], lines, gap);
      } else {
        multiply_lines<winograd::kLargeTile>(a.matrices[axis], lines, gap);
      }
      barrier();
      gap *= side;
    }
  }

  // The matrices make all the difference.
  TW_INLINE static void inverse(const TileArguments& a) { forward(a); }
  TW_INLINE static float scale(const TileArguments& /*a*/) { return 1; }

 private:
  // A line's points are `gap` apart in the tile.
  template <int Tile>
  TW_INLINE static void multiply_lines(const winograd::Matrix& matrix, int lines, int gap) {
    const SmallDivisor inner{gap, reciprocal(static_cast<float>(gap))};
    for (int line = static_cast<int>(thread_index()); line < lines; line += kThreads) {
      int outer = line;
      int first = take_digit(outer, inner);
      first += small_product(outer, Tile * gap);
      Pair values[Tile];
      TW_UNROLL for (int j = 0; j < Tile; ++j) values[j] = read_tile(first + j * gap);
      TW_UNROLL for (int i = 0; i < Tile; ++i) {
        Pair sum = 0;
        TW_UNROLL for (int j = 0; j < Tile; ++j) sum += matrix.at[i][j] * values[j];
        write_tile(first + i * gap, sum);
      }
    }
  }
};

// In each step, a thread transforms one box of each operand in its registers. It then multiplies,
// at one point of the spectrum, for a few of the task's rows and columns.
template <class T>
class FusedWinogradTask {
 public:
  TW_INLINE explicit FusedWinogradTask(const FusedWinogradArguments& a)
      : a_(a), task_(a.pass), group_(task_.tile) {
    column_ = next_digit(group_, a.column_blocks) * kFusedSide;
    row_ = next_digit(group_, a.row_blocks) * kFusedSide;
  }

  TW_INLINE void run() {
    if (a_.pass.merging) {
      for (Index split = 0; split < a_.pass.splits.value; ++split) {
        for_each_sum([from = partial(split)](int i, float& sum) { sum += from.get(i); });
      }
    } else if (a_.unknown.side == Side::taps) {
      multiply<Side::outputs>();
    } else {
      multiply<Side::taps>();
    }
    if (saves_partials(a_.pass)) {
      return for_each_sum([to = partial(task_.split)](int i, float sum) { to.set(i, sum); });
    }
    _Pragma("nounroll") for (int half = 0; half < 2; ++half) finish(half);
  }

 private:
  static constexpr int kTile = winograd::kSmallTile, kLongestKnown = kTile - 1, kBlockSteps = 512;
  // A thread has a quad of rows from each half of the task's, and likewise of columns.
  static constexpr int kQuad = 4, kOwn = 2 * kQuad, kHalf = kFusedSide / 2;
  using Quad = Vector<float, kQuad>;
  using Sums = float[kOwn][kOwn];
  enum Operand { kRows, kColumns };

  // What a thread transforms in one step.
  struct Boxes {
    Box inputs, known;
    Index channels_left;

    // Each block of taps has whole steps of channels, so most steps need only move the boxes.
    TW_INLINE bool next_channels(const Cut& channels) {
      channels_left -= kFusedStepTerms;
      inputs.move(kFusedStepTerms * channels.step.input, channels_left > 0);
      known.move(kFusedStepTerms * channels.step.weight, channels_left > 0);
      return channels_left + thread_bits(0, 3) > 0;
    }
  };

  TW_INLINE static int column_quad() { return thread_bits(0, 2); }
  TW_INLINE static int row_quad() { return thread_bits(2, 2); }
  TW_INLINE static int own_point() { return thread_bits(4, 4); }

  // The XORs spread a step's terms, and neighbouring points, over the banks.
  TW_INLINE static float* staged(Operand operand, int point, int term, int i) {
    const int line = (operand * kTile * kTile + point) * kFusedStepTerms + term;
    return reinterpret_cast<float*>(tile_memory()) + line * kFusedSide +
           (i ^ term * kQuad ^ point % 2 * kHalf);
  }

  TW_INLINE void for_each_sum(const auto& visit) {
    TW_UNROLL for (int i = 0; i < kOwn * kOwn; ++i) visit(i, sums_[i / kOwn][i % kOwn]);
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, task_.tile, split, kThreads * sizeof(Sums)};
  }

  // Applies line(axis, from, to) along both axes of a box, and stages the spectrum.
  template <int Size>
  TW_INLINE static void stage(Operand operand, const typename T::Bits (&box)[Size][Size],
                              const auto& line) {
    float rows[Size][kTile];
    TW_UNROLL for (int y = 0; y < Size; ++y) {
      float row[Size];
      TW_UNROLL for (int z = 0; z < Size; ++z) row[z] = T::widen(box[y][z], 0);
      line(2, row, rows[y]);
    }
    TW_UNROLL for (int z = 0; z < kTile; ++z) {
      float column[Size], points[kTile];
      TW_UNROLL for (int y = 0; y < Size; ++y) column[y] = rows[y][z];
      line(1, column, points);
      TW_UNROLL for (int y = 0; y < kTile; ++y) {
        store_shared(staged(operand, y * kTile + z, thread_bits(0, 3), thread_bits(3, 5)),
                     points[y]);
      }
    }
  }

  // The matrix is a constant, so its zeros and ones cost nothing.
  template <int Size>
  TW_INLINE static void apply(const winograd::Matrix& matrix, const float (&from)[Size],
                              float (&to)[kTile]) {
    TW_UNROLL for (int i = 0; i < kTile; ++i) {
      to[i] = -0.0F;
      TW_UNROLL for (int j = 0; j < Size; ++j) {
        if (matrix.at[i][j] != 0) to[i] += matrix.at[i][j] * from[j];
      }
    }
  }

  template <Side Known>
  TW_INLINE void multiply() {
    constexpr bool kSumsTiles = Known == Side::outputs;
    const auto take_term = [](const TiledNest& nest, Place& place, Index term) {
      place.take_term(nest, term >> 1);
      return place.take_channel_half(nest, term & 1);
    };
    const auto take_tile = [](const TiledNest& nest, Place& place, Index tile) {
      place.take_tile(nest, tile);
      return true;
    };

    // This thread's filter, and its tile or term.
    const Index row = row_ + thread_bits(3, 5), column = column_ + thread_bits(3, 5);
    const Index filter = kSumsTiles ? row : column;
    const bool has_row = row < a_.rows, has_column = column < 2 * a_.columns;
    Place own;
    own.at.advance(a_.nest.groups.step, group_);
    own.take_filter(a_.nest, filter >> 1);
    const bool has_known =
        own.take_filter_half(a_.nest, filter & 1) && (kSumsTiles ? has_row : has_column);
    const bool has_inputs = kSumsTiles ? take_term(a_.nest, own, column) && has_column
                                       : take_tile(a_.nest, own, row) && has_row;

    const auto locate = [&](Index step) {
      const FusedWinogradArguments& a = kSumsTiles ? reread(a_) : a_;
      const Index nth = step * kFusedStepTerms + thread_bits(0, 3);
      Place place = own;
      const bool exists =
          (kSumsTiles ? take_tile(a.nest, place, nth) : take_term(a.nest, place, nth)) &&
          nth < a.summed;
      return Boxes{{a.nest, a.inputs, Side::inputs, place, exists && has_inputs, false},
                   {a.nest, a.known, Known, place, exists && has_known, false},
                   a.nest.channels.size - place.channel - (nth & 1)};
    };
    const auto interpolate = [](int /*axis*/, const auto& from, auto& to) {
      constexpr winograd::Matrix kMatrix = winograd::interpolation(kTile);
      apply(kMatrix, from, to);
    };
    const auto evaluate = [&](int axis, const auto& from, auto& to) {
      constexpr winograd::Matrix kMatrix = winograd::evaluation(kTile, kLongestKnown);
      apply(kMatrix, from, to);
      // The value at infinity is the last coefficient that there is.
      if (a_.known.axes[axis].extent.value < kLongestKnown) to[kTile - 1] = from[kLongestKnown - 2];
    };

    Index first = task_.split * a_.split_steps;
    const Index end = min(first + a_.split_steps, a_.steps);
    Boxes boxes = locate(first);
    typename T::Bits inputs[kTile][kTile], known[kLongestKnown][kLongestKnown];
    const auto fetch = [&] {
      boxes.inputs.template fetch<T>(inputs);
      boxes.known.template fetch<T>(known);
    };
    fetch();
    const auto add_steps = [&](Sums& sums, Index from, Index to) {
      for (Index step = from; step < to; ++step) {
        barrier();
        stage(kSumsTiles ? kColumns : kRows, inputs, interpolate);
        stage(kSumsTiles ? kRows : kColumns, known, evaluate);
        if (kSumsTiles || !boxes.next_channels(a_.nest.channels)) boxes = locate(step + 1);
        fetch();
        keep_order();
        barrier();
        add_staged(sums);
      }
    };
    // Only a sum of tiles is long enough to need blocks.
    if constexpr (kSumsTiles) {
      for (; first < end; first += kBlockSteps) {
        add_block<T>(sums_,
                     [&](Sums& sums) { add_steps(sums, first, min(first + kBlockSteps, end)); });
      }
    } else {
      add_steps(sums_, first, end);
    }
  }

  TW_INLINE static void add_staged(Sums& sums) {
    _Pragma("unroll 2") for (int term = 0; term < kFusedStepTerms; ++term) {
      const auto read = [&](Operand operand, int i) {
        return load_shared(reinterpret_cast<const Quad*>(staged(operand, own_point(), term, i)));
      };
      Quad rows[2], columns[2];
      TW_UNROLL for (int half = 0; half < 2; ++half) {
        rows[half] = read(kRows, half * kHalf + row_quad() * kQuad);
        columns[half] = read(kColumns, half * kHalf + column_quad() * kQuad);
      }
      TW_UNROLL for (int i = 0; i < kOwn; ++i) {
        TW_UNROLL for (int j = 0; j < kOwn; ++j) {
          sums[i][j] =
              __builtin_fmaf(rows[i / kQuad][i % kQuad], columns[j / kQuad][j % kQuad], sums[i][j]);
        }
      }
    }
  }

  // Half of the rows fill the tile in LDS.
  TW_INLINE void finish(int half) {
    const FusedWinogradArguments& a = reread(a_);
    barrier();
    TW_UNROLL for (int i = 0; i < kQuad; ++i) {
      const int row = own_point() * kHalf + row_quad() * kQuad + i;
      TW_UNROLL for (int j = 0; j < kOwn; j += 2) {
        const int column = j / kQuad * kHalf + column_quad() * kQuad + j % kQuad;
        write_tile((row * kFusedSide + column) / 2, Pair{sums_[i][j], sums_[i][j + 1]});
      }
      TW_UNROLL for (int j = 0; j < kOwn; ++j) sums_[i][j] = sums_[i + kQuad][j];
    }
    barrier();
    Winograd::inverse(a);
    const BoxSeat seat(a.seating);
    matrix_box<Winograd>(a, a.unknown, group_, row_ + half * kHalf + seat.row,
                         column_ / 2 + seat.column, true)
        .write(a, seat, 1);
  }

  const FusedWinogradArguments& a_;
  SplitTask task_;
  Index group_, row_, column_;  // The task's first. Columns here are single, and not pairs.
  Sums sums_ = {};
};

TW_TRANSFORM_KERNELS(winograd, Winograd)
#define TW_FUSED_KERNEL(type, T) \
  TW_KERNEL(tw_winograd_fused_##type, FusedWinogradArguments, FusedWinogradTask<T>)
TW_FOR_EACH_TYPE(TW_FUSED_KERNEL)

}  // namespace tw::gpu
