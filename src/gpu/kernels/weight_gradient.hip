// The weight gradient as an implicit matrix product: filters × taps and channels, summed over
// pixels.
#include "gpu/kernels/product.h"

namespace tw::gpu {

constexpr int kLastAxis = kPixelAxes - 1;                     // A piece's terms lie along it.
constexpr unsigned kLongestSide = kStepChunks * kChunkBytes;  // No box's is longer.

// The box of pixels that the sum has got to. Every box has one shape, so a thread keeps its place
// in them, and a step moves only what the whole wave shares. After the last box comes the first, so
// that the loads which run ahead stay within the tensors.
template <class Coordinate>
struct BoxCursor {
  const WeightGradientArguments& a;
  OperandOffsets offsets;
  // The box's first pixel. Only the last axis can be longer than 2³¹.
  std::uint32_t outer[kLastAxis] = {};
  Coordinate last = 0;

  TW_INLINE BoxCursor(const WeightGradientArguments& arguments, Index step) : a(arguments) {
    TW_UNROLL for (int i = kLastAxis; i >= 0; --i) {
      const PixelAxis& axis = a.axes[i];
      const Address pixel = take_digit(step, axis.boxes) * axis.side;
      if (i == kLastAxis) last = static_cast<Coordinate>(pixel);
      if (i < kLastAxis) outer[i] = static_cast<std::uint32_t>(pixel);
      offsets.add({pixel * axis.output_stride, pixel * axis.stride.value * axis.input_stride});
    }
    start_line(a);
  }

  TW_INLINE void advance() {
    if (move_along(a.axes[kLastAxis], last)) return;
    const auto& again = reread(a);  // Scalar registers are too few to keep it all.
    const auto move_outer = [&](int i) { return move_along(again.axes[i], outer[i]); };
    if (!move_outer(2) && !move_outer(1) && !move_outer(0)) offsets = {};
    start_line(again);
  }

  // Whether all of the box's pixels exist, and none of their windows meets the padding.
  TW_INLINE bool clear() const {
    return last - static_cast<Coordinate>(a.axes[kLastAxis].first_clear) < clear_in_line_;
  }

  // A term's place in the box.
  TW_INLINE unsigned place(int i, int term) const {
    return term >> a.axes[i].first_bit & (a.axes[i].side - 1);
  }

  // Whether the output has the pixel that comes `next` places after this term's.
  TW_INLINE bool has_pixel(int term, int next) const {
    const auto within = [&](int i, auto first, int further) {
      const auto left = static_cast<decltype(first)>(a.axes[i].outputs) - first;
      return place(i, term) + further <
             static_cast<unsigned>(left < kLongestSide ? left : kLongestSide);
    };
    bool inside = within(kLastAxis, last, next);
    TW_UNROLL for (int i = 0; i < kLastAxis; ++i) inside &= within(i, outer[i], 0);
    return inside;
  }

 private:
  // False if the axis starts again.
  template <class Unsigned>
  TW_INLINE bool move_along(const PixelAxis& axis, Unsigned& pixel) {
    pixel += axis.side;
    if (pixel >= static_cast<Unsigned>(axis.outputs)) {
      pixel = 0;
      return false;
    }
    offsets.add(axis.carry);
    return true;
  }

  TW_INLINE void start_line(const WeightGradientArguments& given) {
    bool clear = true;
    TW_UNROLL for (int i = 0; i < kLastAxis; ++i) {
      const PixelAxis& axis = given.axes[i];
      clear &= outer[i] - static_cast<std::uint32_t>(axis.first_clear) <
               static_cast<std::uint32_t>(axis.clear);
    }
    clear_in_line_ = clear ? static_cast<Coordinate>(given.axes[kLastAxis].clear) : 0;
  }

  Coordinate clear_in_line_ = 0;
};

// The gradient that arrives at the output, with a row for each filter.
template <class Coordinate>
struct ArrivingSource : MatrixSource {
  const BoxCursor<Coordinate>& cursor;

  TW_INLINE void seek(Row& row, int term) const {
    TW_UNROLL for (int i = 0; i < kPixelAxes; ++i) {
      row.start += cursor.place(i, term) * cursor.a.axes[i].output_stride;
    }
  }
  TW_INLINE Address offset() const { return cursor.offsets.left; }
  TW_INLINE bool whole(int /*count*/) const { return cursor.clear() || cursor.a.boxes_full; }

  TW_INLINE bool exists(const Row& /*row*/, int term, int next) const {
    return cursor.has_pixel(term, next);
  }
};

// Splits a column into its channel, which it returns, and a tap for visit(axis's index, tap).
TW_INLINE Index split_column(const WeightGradientArguments& a, Index column, const auto& visit) {
  const Index inner = take_digit(column, a.inner_channels);
  TW_UNROLL for (int i = kLastAxis; i >= 0; --i) visit(i, take_digit(column, a.axes[i].taps));
  return inner + column;
}

// The outputs along one axis that a tap pairs with an input, and not with padding. `Coordinate` is
// unsigned, so that one comparison finds both ends.
template <class Coordinate>
struct Reach {
  Coordinate first = 0, count = 0;

  // `input` is the one that the tap meets at output 0.
  TW_INLINE static Reach of(const PixelAxis& axis, Index input) {
    const auto outputs_before = [&](Index limit) {
      Index quotient = max(limit - input, 0) + axis.stride.value - 1;
      take_digit(quotient, axis.stride);
      return static_cast<Coordinate>(min(quotient, axis.outputs));
    };
    const Coordinate first = outputs_before(0);
    return {first, outputs_before(axis.inputs) - first};
  }

  TW_INLINE bool has(Coordinate output) const { return output - first < count; }
};

// The input, with a row for each tap and channel.
template <class Coordinate>
struct ShiftedSource {
  struct Row {
    Address start;
    // Less the piece's place in its box.
    Reach<std::uint32_t> outer[kLastAxis];
    Reach<Coordinate> last;
  };

  const BoxCursor<Coordinate>& cursor;
  Address data;
  Index first_column, term_stride;
  int rows;

  TW_INLINE Row row(int index) const {
    Row row{data, {}, {}};
    const Index channel = split_column(cursor.a, first_column + index, [&](int i, Index tap) {
      const PixelAxis& axis = cursor.a.axes[i];
      const Index input = tap * axis.dilation - axis.pad;
      row.start += static_cast<Address>(input) * axis.input_stride;
      if (i == kLastAxis) {
        row.last = Reach<Coordinate>::of(axis, input);
      } else {
        row.outer[i] = Reach<std::uint32_t>::of(axis, input);
      }
    });
    row.start += channel * cursor.a.right.row_stride;
    return row;
  }

  TW_INLINE void seek(Row& row, int term) const {
    TW_UNROLL for (int i = 0; i < kPixelAxes; ++i) {
      const PixelAxis& axis = cursor.a.axes[i];
      row.start += Address{cursor.place(i, term)} * axis.stride.value * axis.input_stride;
      if (i < kLastAxis) row.outer[i].first -= cursor.place(i, term);
    }
    row.last.first -= cursor.place(kLastAxis, term);
  }

  TW_INLINE static bool has(const Row& /*row*/) { return true; }
  TW_INLINE Address offset() const { return cursor.offsets.right; }
  TW_INLINE bool whole(int /*count*/) const { return cursor.clear(); }

  TW_INLINE bool exists(const Row& row, int /*term*/, int next) const {
    bool inside = row.last.has(cursor.last + next);
    TW_UNROLL for (int i = 0; i < kLastAxis; ++i) inside &= row.outer[i].has(cursor.outer[i]);
    return inside;
  }

  TW_INLINE bool rows_adjacent() const {
    return magnitude(cursor.a.right.row_stride) < magnitude(term_stride);
  }
};

template <class Coordinate>
struct WeightGradientOperands {
  using Arguments = WeightGradientArguments;

  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    BoxCursor<Coordinate> cursor(a, first_step);
    const ArrivingSource<Coordinate> arriving{
        {tile.left + tile.row * a.left.row_stride, a.left.row_stride, a.left.column_stride,
         tile.rows, 0},
        cursor};
    const ShiftedSource<Coordinate> input{cursor, tile.right, tile.column, a.right.column_stride,
                                          tile.columns};
    run(arriving, input, [&] { cursor.advance(); });
  }

  TW_INLINE static ResultOffsets result_offsets(const Arguments& a, Index column) {
    ResultOffsets offsets;
    const Index channel = split_column(a, column, [&](int i, Index tap) {
      offsets.advance(tap, a.axes[i].addend_stride, a.axes[i].weight_stride);
    });
    offsets.advance(channel, a.addend.column_stride, a.output.column_stride);
    return offsets;
  }
};

// Only the kernels that gather take an axis longer than 2³¹. Pixels lie in aligned chunks only
// where the filter does not slide along them, and such layers are seldom narrow.
#define TW_FETCHED(Coordinate, fetch, ...) \
  TW_PRODUCT_KERNEL(weight_gradient, __VA_ARGS__, WeightGradientOperands<Coordinate>, fetch, fetch)
#define TW_ANY_TILE(...) \
  TW_FETCHED(std::uint32_t, along_rows, __VA_ARGS__) TW_FETCHED(std::uint64_t, gather, __VA_ARGS__)
#define TW_SQUARE_TILE(...) \
  TW_ANY_TILE(__VA_ARGS__) TW_FETCHED(std::uint32_t, along_terms, __VA_ARGS__)
#define TW_SQUARE_TILES(type, T) TW_SQUARE_TILE(type, T, 128, 128) TW_SQUARE_TILE(type, T, 64, 64)
#define TW_ALL_TILES(type, T) TW_SQUARE_TILES(type, T) TW_ANY_TILE(type, T, 16, 128)
TW_FOR_EACH_TYPE(TW_ALL_TILES)
TW_FOR_TF32(TW_SQUARE_TILES)

}  // namespace tw::gpu
