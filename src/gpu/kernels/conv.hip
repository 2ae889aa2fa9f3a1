// Convolution as an implicit matrix product: filters × pixels, summed over channels and taps.
#include "gpu/kernels/product.h"

namespace tw::gpu {

// Where the sum has got to. The taps go round for each step's worth of channels, so that the
// overlapping windows are still in cache. `Coordinate` is unsigned, so that one comparison finds
// the padding on both sides.
template <class Coordinate>
struct TapCursor {
  const ConvArguments& a;
  OperandOffsets offsets;
  Coordinate shifts[3] = {};  // Tap × dilation.

  TW_INLINE TapCursor(const ConvArguments& arguments, Index step) : a(arguments) {
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = a.axes[axis];
      const Address tap = take_digit(step, window.taps);
      shifts[axis] = static_cast<Coordinate>(tap * window.dilation);
      offsets.add({tap * window.weight_stride, tap * window.dilation * window.input_stride});
    }
    const Address channel = step << a.pack.channel_bits;
    offsets.add({channel * a.left.column_stride, channel * a.right.column_stride});
    set_channels_left(a.terms - (step << a.pack.channel_bits));
  }

  TW_INLINE void advance() {
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = a.axes[axis];
      if (shifts[axis] != static_cast<Coordinate>(window.reach)) {
        shifts[axis] += static_cast<Coordinate>(window.dilation);
        return offsets.add(window.carry);
      }
      shifts[axis] = 0;
    }
    offsets.add(a.channel_carry);
    set_channels_left(channels_left_ - step_channels());
  }

  // A term's place in its step.
  TW_INLINE Address tap(int term) const { return term >> a.pack.channel_bits; }
  TW_INLINE int channel(int term) const { return term & (step_channels() - 1); }

  TW_INLINE bool whole() const { return shifts[2] < whole_below_; }
  TW_INLINE bool exists(int term, int i) const {
    const auto shift = static_cast<Coordinate>(shifts[2] + tap(term) * a.pack.dilation);
    const int channels = static_cast<int>(min(channels_left_, step_channels())) - channel(term);
    return i < (shift <= static_cast<Coordinate>(a.pack.reach) ? channels : 0);
  }

 private:
  TW_INLINE int step_channels() const { return 1 << a.pack.channel_bits; }
  TW_INLINE void set_channels_left(Index count) {
    channels_left_ = count;
    whole_below_ = count < step_channels() ? 0 : static_cast<Coordinate>(a.pack.full_below);
  }

  Index channels_left_ = 0;
  Coordinate whole_below_ = 0;
};

template <class Coordinate>
struct FilterSource : MatrixSource {
  const TapCursor<Coordinate>& cursor;

  TW_INLINE void seek(Row& row, int term) const {
    row.start +=
        cursor.tap(term) * cursor.a.pack.weight_stride + cursor.channel(term) * term_stride;
  }
  TW_INLINE Address offset() const { return cursor.offsets.left; }
  TW_INLINE bool whole(int /*count*/) const { return cursor.whole(); }
  TW_INLINE bool exists(const Row& /*row*/, int term, int i) const {
    return cursor.exists(term, i);
  }
};

template <class Coordinate>
struct PixelSource {
  struct Row {
    Address start;
    Coordinate origin[3];  // Of the window.
    Coordinate line;       // The inputs along the last axis, or none if the line is in the padding.
  };

  const TapCursor<Coordinate>& cursor;
  Address data;
  Index first_pixel, term_stride;
  int rows;

  TW_INLINE Row row(int i) const {
    Row row{data, {}, 0};
    Index pixel = first_pixel + i;
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = cursor.a.axes[axis];
      move(row, axis, take_digit(pixel, window.outputs) * window.stride - window.pad);
    }
    row.start += pixel * cursor.a.right.row_stride;
    find_line(row);
    return row;
  }

  TW_INLINE void seek(Row& row, int term) const {
    move(row, 2, cursor.tap(term) * cursor.a.pack.dilation);
    row.start += cursor.channel(term) * term_stride;
  }

  TW_INLINE bool has(Row& row) const {
    if (cursor.shifts[2] == 0) {
      keep_order();  // Keeps this a branch, which only a line's first tap takes.
      find_line(row);
    }
    return row.origin[2] + cursor.shifts[2] < row.line;
  }

  TW_INLINE Address offset() const { return cursor.offsets.right; }
  TW_INLINE bool whole(int /*count*/) const { return cursor.whole(); }
  TW_INLINE bool exists(const Row& /*row*/, int term, int i) const {
    return cursor.exists(term, i);
  }
  TW_INLINE bool rows_adjacent() const {
    return magnitude(cursor.a.axes[2].input_stride) < magnitude(term_stride);
  }

 private:
  TW_INLINE Coordinate inputs(int axis) const {
    return static_cast<Coordinate>(cursor.a.axes[axis].inputs);
  }
  TW_INLINE void move(Row& row, int axis, Address distance) const {
    row.origin[axis] += static_cast<Coordinate>(distance);
    row.start += distance * cursor.a.axes[axis].input_stride;
  }
  TW_INLINE void find_line(Row& row) const {
    const auto inside = [&](int axis) {
      return row.origin[axis] + cursor.shifts[axis] < inputs(axis);
    };
    row.line = inside(0) && inside(1) ? inputs(2) : 0;
  }
};

template <class Coordinate>
struct ConvOperands {
  using Arguments = ConvArguments;

  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    TapCursor<Coordinate> cursor(a, first_step);
    const FilterSource<Coordinate> filters{{tile.left + tile.row * a.left.row_stride,
                                            a.left.row_stride, a.left.column_stride, tile.rows, 0},
                                           cursor};
    const PixelSource<Coordinate> pixels{cursor, tile.right, tile.column, a.right.column_stride,
                                         tile.columns};
    run(filters, pixels, [&] { cursor.advance(); });
  }

  TW_INLINE static ResultOffsets result_offsets(const Arguments& a, Index pixel) {
    ResultOffsets offsets;
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = a.axes[axis];
      offsets.advance(take_digit(pixel, window.outputs), window.addend_stride,
                      window.output_stride);
    }
    offsets.advance(pixel, a.addend.column_stride, a.output.column_stride);
    return offsets;
  }
};

// Only the kernels that gather the input take axes longer than 2³¹.
#define TW_CONV_TILE(...)                                                                     \
  TW_PRODUCT_KERNEL(conv, __VA_ARGS__, ConvOperands<std::uint32_t>, along_terms, along_terms) \
  TW_PRODUCT_KERNEL(conv, __VA_ARGS__, ConvOperands<std::uint32_t>, along_rows, along_terms)  \
  TW_PRODUCT_KERNEL(conv, __VA_ARGS__, ConvOperands<std::uint32_t>, gather, along_terms)      \
  TW_PRODUCT_KERNEL(conv, __VA_ARGS__, ConvOperands<std::uint64_t>, gather, gather)
#define TW_SQUARE_TILES(type, T) TW_CONV_TILE(type, T, 128, 128) TW_CONV_TILE(type, T, 64, 64)
#define TW_ALL_TILES(type, T) TW_SQUARE_TILES(type, T) TW_CONV_TILE(type, T, 16, 256)
TW_FOR_EACH_TYPE(TW_ALL_TILES)
TW_FOR_TF32(TW_SQUARE_TILES)

}  // namespace tw::gpu
