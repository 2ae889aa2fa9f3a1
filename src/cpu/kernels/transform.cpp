// Winograd's maps, which are small constant matrices, and the nesting of any map over several axes.
#include "cpu/kernels/transform.h"

#include "core/winograd.h"

namespace tw::cpu::TW_ISA {
namespace {

template <Map Which, int Points, int Length>
constexpr winograd::Matrix kMatrix =
    Points == 1                  ? winograd::Matrix{1, 1, {{1}}}
    : Which == Map::kInterpolate ? winograd::interpolation(Points)
    : Which == Map::kEvaluate    ? winograd::evaluation(Points, Length)
                                 : winograd::transposed(winograd::evaluation(Points, Length));

enum Terms { kEven, kOdd, kAll };

// Some terms of one row of the matrix times x, without those whose factor is zero.
template <const winograd::Matrix& M, int Row, Terms Which>
TW_INLINE Vec combine(const Vec* x) {
  Vec sum = -Vec{};  // Adding to minus zero changes nothing, so the compiler drops it.
  unroll<M.columns>([&](auto j) TW_INLINE_LAMBDA {
    constexpr float kFactor = M.at[Row][j];
    if constexpr (kFactor != 0 && (Which == kAll || j % 2 == Which)) sum += kFactor * x[j];
  });
  return sum;
}

// The points come in pairs ±p, at places 1 and 2, and 3 and 4. A pair's rows differ only in the
// sign of their odd entries, so they share a sum and a difference.
template <const winograd::Matrix& M>
TW_INLINE void to_points(const Vec* x, float* to, Index step) {
  store(to, combine<M, 0, kAll>(x));
  unroll<(M.rows - 1) / 2>([&](auto pair) TW_INLINE_LAMBDA {
    constexpr int kPlus = 2 * pair + 1;
    const Vec even = combine<M, kPlus, kEven>(x), odd = combine<M, kPlus, kOdd>(x);
    store(to + kPlus * step, even + odd);
    store(to + (kPlus + 1) * step, even - odd);
  });
  if constexpr (M.rows > 1) store(to + (M.rows - 1) * step, combine<M, M.rows - 1, kAll>(x));
}

// Here the pairs are columns: even rows take their sum, and odd rows their difference.
template <const winograd::Matrix& M>
TW_INLINE void from_points(const Vec* x, float* to, Index step) {
  Vec folded[2][M.columns] = {};
  unroll<M.columns / 2>([&](auto pair) TW_INLINE_LAMBDA {
    constexpr int kPlus = 2 * pair + 1;
    constexpr bool kIsPair = kPlus + 1 < M.columns;
    folded[kEven][kPlus] = kIsPair ? x[kPlus] + x[kPlus + kIsPair] : x[kPlus];
    folded[kOdd][kPlus] = kIsPair ? x[kPlus] - x[kPlus + kIsPair] : x[kPlus];
  });
  unroll<M.rows>([&](auto row) TW_INLINE_LAMBDA {
    const Vec sum = combine<M, row, kOdd>(folded[row % 2]);
    store(to + row * step, row == 0 ? sum + x[0] : sum);
  });
}

template <Map Which, int Points, int Length>
void apply_matrix(const AxisMap& /*map*/, const Walk& given) {
  static constexpr const winograd::Matrix& kM = kMatrix<Which, Points, Length>;

  const Walk walk = given;  // In registers, where no store can change it.
  for (Index i = 0; i < walk.count; ++i) {
    unroll<kLine / kLanes>([&](auto vector) TW_INLINE_LAMBDA {
      Vec x[kM.columns];
      const float* from = walk.from + i * walk.from_next + vector * kLanes;
      unroll<kM.columns>([&](auto j) TW_INLINE_LAMBDA { x[j] = load(from + j * walk.from_step); });
      float* to = walk.to + i * walk.to_next + vector * kLanes;
      if constexpr (Which == Map::kEvaluateTransposed) {
        from_points<kM>(x, to, walk.to_step);
      } else {
        to_points<kM>(x, to, walk.to_step);
      }
    });
  }
}

template <Map Which, int Points, int Length>
AxisMap matrix_map() {
  constexpr const winograd::Matrix& kM = kMatrix<Which, Points, Length>;
  return {apply_matrix<Which, Points, Length>, Points, kM.columns, kM.rows, nullptr, nullptr};
}

template <int Points>
AxisMap matrix_map(Map map, Index length) {
  AxisMap found = matrix_map<Map::kInterpolate, Points, Points>();
  if (map == Map::kInterpolate) return found;
  with_constant<Points - 2>(length - 1, [&](auto shorter) {
    found = map == Map::kEvaluate ? matrix_map<Map::kEvaluate, Points, shorter + 1>()
                                  : matrix_map<Map::kEvaluateTransposed, Points, shorter + 1>();
  });
  return found;
}

}  // namespace

AxisMap winograd_map(Map map, Index points, Index length) {
  if (points == 1) return matrix_map<Map::kInterpolate, 1, 1>();
  return points == winograd::kSmallTile ? matrix_map<winograd::kSmallTile>(map, length)
                                        : matrix_map<winograd::kLargeTile>(map, length);
}

NestedMap::NestedMap(Map map, const Transforms& transforms, const Index (&lengths)[3],
                     FourierBuffers& fourier, float* between_axes, Index batch)
    : to_products_(map != Map::kEvaluateTransposed), between_axes_(between_axes), batch_(batch) {
  for (int a = 0; a < 3; ++a) {
    const Index points = transforms.points[a];
    if (points == 1) continue;
    axes_[levels_] = a;
    maps_[levels_++] = transforms.fourier
                           ? fourier_map(map, points, lengths[a], fourier.tables[a], fourier.values)
                           : winograd_map(map, points, lengths[a]);
  }
  if (levels_ == 0) maps_[levels_++] = winograd_map(map, 1, 1);
}

void NestedMap::apply(TileGrid from, TileGrid to, Index tiles) const {
  for (const Index each = even_block(tiles, batch_); tiles > 0; tiles -= each) {
    apply_from(0, from, to, min(each, tiles), between_axes_);
    from.data += each * from.next;
    to.data += each * to.next;
  }
}

// The outermost axis that is left goes first on the way to the products, and last on the way back,
// so that they are visited in their order in memory. It recurses at most three deep.
void NestedMap::apply_from(int level, const TileGrid& from, const TileGrid& to, Index tiles,
                           float* room) const {
  const AxisMap& map = maps_[level];
  const int axis = axes_[level];
  if (level + 1 == levels_) {
    return map.apply(
        map, {from.data, from.steps[axis], from.next, to.data, to.steps[axis], to.next, tiles});
  }
  // In `room`, this axis has its products, and the others have their points.
  const auto points = [&](int other) {
    return to_products_ ? maps_[other].inputs : maps_[other].outputs;
  };
  const int middle = axes_[level + 1], inner = axes_[levels_ - 1];
  const Index products = to_products_ ? map.outputs : map.inputs;
  const Index rows = level + 2 < levels_ ? points(level + 1) : 1, columns = points(levels_ - 1);
  TileGrid between{room, {}, kLine};
  between.steps[middle] = columns * tiles * kLine;
  between.steps[inner] = tiles * kLine;
  between.steps[axis] = rows * columns * tiles * kLine | kLine;

  const auto map_this_axis = [&](const TileGrid& in, const TileGrid& out) TW_INLINE_LAMBDA {
    for (Index row = 0; row < rows; ++row) {
      Walk walk{in.data + row * in.steps[middle],
                in.steps[axis],
                in.next,
                out.data + row * out.steps[middle],
                out.steps[axis],
                out.next,
                tiles};
      for (Index column = 0; column < columns; ++column) {
        map.apply(map, walk);
        walk.from += in.steps[inner];
        walk.to += out.steps[inner];
      }
    }
  };
  if (to_products_) map_this_axis(from, between);
  TileGrid in = to_products_ ? between : from, out = to_products_ ? to : between;
  for (Index i = 0; i < products; ++i, in.data += in.steps[axis], out.data += out.steps[axis]) {
    apply_from(level + 1, in, out, tiles, room + products * between.steps[axis]);
  }
  if (!to_products_) map_this_axis(between, to);
}

}  // namespace tw::cpu::TW_ISA
