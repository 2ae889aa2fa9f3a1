// The weight gradient as an implicit matrix product: filters × taps and channels, summed over
// pixels.
#include "gpu/kernels/product.h"

namespace tw::gpu {

constexpr int kLastAxis = kPixelAxes - 1;  // A piece's terms lie along it.

// The box of pixels that the sum has got to. Every box has one shape, so a thread keeps its place
// in them, and a step moves only what the whole wave shares. After the last box comes the first, so
// that the loads which run ahead stay within the tensors.
template <class Coordinate>
struct BoxCursor {
  const WeightGradientArguments& a;
  OperandOffsets offsets;
  Coordinate box[kPixelAxes] = {};

  TW_INLINE BoxCursor(const WeightGradientArguments& arguments, Index step) : a(arguments) {
    TW_UNROLL for (int i = kLastAxis; i >= 0; --i) {
      const PixelAxis& axis = a.axes[i];
      const Address at = take_digit(step, axis.boxes), pixel = at * axis.side;
      box[i] = static_cast<Coordinate>(at);
      offsets.add({pixel * axis.output_stride, pixel * axis.stride * axis.input_stride});
    }
    start_line(a);
  }

  TW_INLINE void advance() {
    if (move_along(a, kLastAxis)) return;
    const WeightGradientArguments& again =
        reread(a);  // Scalar registers are too few to keep it all.
    if (!move_along(again, 2) && !move_along(again, 1) && !move_along(again, 0)) offsets = {};
    start_line(again);
  }

  // Whether all of the box's pixels exist, and none of their windows meets the padding.
  TW_INLINE bool clear() const { return past_first_clear(a, kLastAxis) < clear_in_line_; }

  // A term's place in the box.
  TW_INLINE Address place(int i, int term) const {
    return term >> a.axes[i].first_bit & (a.axes[i].side - 1);
  }

  // Whether the pixel that comes `next` places after this term's is within the output.
  TW_INLINE bool has_pixel(int term, int next) const {
    bool inside = true;
    TW_UNROLL for (int i = 0; i < kPixelAxes; ++i) {
      const PixelAxis& axis = a.axes[i];
      const int pixels =
          box[i] + 1 == static_cast<Coordinate>(axis.boxes.value) ? axis.last_side : axis.side;
      inside &= (i == kLastAxis ? next : 0) < pixels - static_cast<int>(place(i, term));
    }
    return inside;
  }

 private:
  // False if the axis starts again.
  TW_INLINE bool move_along(const WeightGradientArguments& given, int i) {
    if (++box[i] == static_cast<Coordinate>(given.axes[i].boxes.value)) {
      box[i] = 0;
      return false;
    }
    offsets.add(given.axes[i].carry);
    return true;
  }

  TW_INLINE Coordinate past_first_clear(const WeightGradientArguments& given, int i) const {
    return box[i] - static_cast<Coordinate>(given.axes[i].first_clear);
  }

  TW_INLINE void start_line(const WeightGradientArguments& given) {
    bool clear = true;
    TW_UNROLL for (int i = 0; i < kLastAxis; ++i) {
      clear &= past_first_clear(given, i) < static_cast<Coordinate>(given.axes[i].clear_boxes);
    }
    clear_in_line_ = clear ? static_cast<Coordinate>(given.axes[kLastAxis].clear_boxes) : 0;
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

// The input, with a row for each tap and channel. `Coordinate` is unsigned, so that one comparison
// finds the padding on both sides.
template <class Coordinate>
struct ShiftedSource {
  struct Row {
    Address start;
    Coordinate origin[kPixelAxes];  // What it reads in the first box.
  };

  const BoxCursor<Coordinate>& cursor;
  Address data;
  Index first_column, term_stride;
  int rows;

  TW_INLINE Row row(int index) const {
    Row row{data, {}};
    const Index channel = split_column(cursor.a, first_column + index, [&](int i, Index tap) {
      move(row, i, tap * cursor.a.axes[i].dilation - cursor.a.axes[i].pad);
    });
    row.start += channel * cursor.a.right.row_stride;
    return row;
  }

  TW_INLINE void seek(Row& row, int term) const {
    TW_UNROLL for (int i = 0; i < kPixelAxes; ++i) {
      move(row, i, cursor.place(i, term) * cursor.a.axes[i].stride);
    }
  }

  TW_INLINE static bool has(const Row& /*row*/) { return true; }
  TW_INLINE Address offset() const { return cursor.offsets.right; }
  TW_INLINE bool whole(int /*count*/) const { return cursor.clear(); }

  TW_INLINE bool exists(const Row& row, int term, int next) const {
    bool inside = true;
    TW_UNROLL for (int i = 0; i < kPixelAxes; ++i) {
      const PixelAxis& axis = cursor.a.axes[i];
      const Coordinate pixel = cursor.box[i] * axis.side + (i == kLastAxis ? next : 0);
      inside &= row.origin[i] + pixel * static_cast<Coordinate>(axis.stride) <
                static_cast<Coordinate>(axis.inputs);
    }
    return (cursor.a.boxes_full || cursor.has_pixel(term, next)) && inside;
  }

  TW_INLINE bool rows_adjacent() const {
    return magnitude(cursor.a.right.row_stride) < magnitude(term_stride);
  }

 private:
  TW_INLINE void move(Row& row, int i, Address distance) const {
    row.origin[i] += static_cast<Coordinate>(distance);
    row.start += distance * cursor.a.axes[i].input_stride;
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

// Only the kernels that gather take axes longer than 2³¹. Pixels lie in aligned chunks only where
// the filter does not slide along them, and such layers are seldom narrow.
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
