// Convolution as an implicit matrix product: filters × pixels, summed over channels and taps.
#include "gpu/kernels/product.h"

namespace tw::gpu {

// Where the sum has got to. The taps go round for each step's worth of channels, so that the
// overlapping windows are still in cache. `Coordinate` is unsigned, so that one comparison finds
// the padding on both sides.
template <class Coordinate>
struct TapCursor {
  const ConvArguments& a;
  int step_channels;
  Index channels_left = 0;
  TapOffsets offsets;
  Coordinate shifts[3] = {};  // Tap × dilation.

  TW_INLINE TapCursor(const ConvArguments& arguments, int channels, Index step)
      : a(arguments), step_channels(channels) {
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = a.axes[axis];
      const Address tap = take_digit(step, window.taps);
      shifts[axis] = static_cast<Coordinate>(tap * window.dilation);
      add({tap * window.dilation * window.input_stride, tap * window.weight_stride});
    }
    const Address channel = step * step_channels;
    add({channel * a.right.column_stride, channel * a.left.column_stride});
    channels_left = a.terms - step * step_channels;
  }

  TW_INLINE void advance() {
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = a.axes[axis];
      if (shifts[axis] != static_cast<Coordinate>(window.reach)) {
        shifts[axis] += static_cast<Coordinate>(window.dilation);
        return add(window.carry);
      }
      shifts[axis] = 0;
    }
    add(a.channel_carry);
    channels_left -= step_channels;
  }

  TW_INLINE int terms() const { return static_cast<int>(min(channels_left, step_channels)); }

 private:
  TW_INLINE void add(TapOffsets gain) {
    offsets = {offsets.input + gain.input, offsets.weight + gain.weight};
  }
};

template <class Coordinate>
struct FilterSource : MatrixSource {
  const TapCursor<Coordinate>& cursor;

  TW_INLINE Address offset() const { return cursor.offsets.weight; }
  TW_INLINE int terms(const Row& /*row*/) const { return cursor.terms(); }
  TW_INLINE bool whole(int count) const { return cursor.terms() == count; }
};

template <class Coordinate>
struct PixelSource {
  struct Row {
    Address start;
    Coordinate origin[3];  // Of the window.
  };

  const TapCursor<Coordinate>& cursor;
  Address data;
  Index first_pixel, term_stride;
  int rows;

  TW_INLINE Row row(int i) const {
    Row row{data, {}};
    Index pixel = first_pixel + i;
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      const WindowAxis& window = cursor.a.axes[axis];
      const Index origin = take_digit(pixel, window.outputs) * window.stride - window.pad;
      row.origin[axis] = static_cast<Coordinate>(origin);
      row.start += static_cast<Address>(origin) * window.input_stride;
    }
    row.start += pixel * cursor.a.right.row_stride;
    return row;
  }

  TW_INLINE bool has(const Row& row) const {
    bool inside = true;
    TW_UNROLL for (int axis = 0; axis < 3; ++axis) {
      inside &= row.origin[axis] + cursor.shifts[axis] <
                static_cast<Coordinate>(cursor.a.axes[axis].inputs);
    }
    return inside;
  }

  TW_INLINE Address offset() const { return cursor.offsets.input; }
  TW_INLINE int terms(const Row& /*row*/) const { return cursor.terms(); }
  TW_INLINE bool whole(int count) const { return cursor.terms() == count; }
  TW_INLINE bool rows_adjacent() const {
    return magnitude(cursor.a.axes[2].input_stride) < magnitude(term_stride);
  }
};

template <class Coordinate>
struct ConvOperands {
  using Arguments = ConvArguments;

  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    TapCursor<Coordinate> cursor(a, kStepTerms<T>, first_step);
    const FilterSource<Coordinate> filters{{tile.left + tile.row * a.left.row_stride,
                                            a.left.row_stride, a.left.column_stride, tile.rows, 0},
                                           cursor};
    const PixelSource<Coordinate> pixels{cursor, tile.right, tile.column, a.right.column_stride,
                                         tile.columns};
    run(filters, pixels, [&] { cursor.advance(); });
  }

  TW_INLINE static Index output_offset(const Arguments& a, Index pixel) {
    Index offset = 0;
    TW_UNROLL for (int axis = 2; axis >= 0; --axis) {
      offset += take_digit(pixel, a.axes[axis].outputs) * a.axes[axis].output_stride;
    }
    return offset + pixel * a.output.column_stride;
  }
};

// Only the kernels that gather the input take axes longer than 2³¹.
#define TW_CONV_KERNELS(type, T)                                                           \
  TW_PRODUCT_KERNELS(conv, ConvOperands<std::uint32_t>, type, T, along_terms, along_terms) \
  TW_PRODUCT_KERNELS(conv, ConvOperands<std::uint32_t>, type, T, gather, along_terms)      \
  TW_PRODUCT_KERNELS(conv, ConvOperands<std::uint64_t>, type, T, gather, gather)
TW_FOR_EACH_TYPE(TW_CONV_KERNELS)

}  // namespace tw::gpu
