// Matrices as kernels address them, on the CPU and on a GPU. Strides are in bytes.
#pragma once

#include <cstddef>

#include "core/narrow.h"

namespace tw {

template <class Byte>
struct StridedMatrix {
  Byte* data;
  DType dtype;
  Index row_stride, column_stride;

  TW_INLINE Byte* at(Index row, Index column) const {
    return data + row * row_stride + column * column_stride;
  }
  TW_INLINE StridedMatrix from(Index row, Index column) const {
    return {at(row, column), dtype, row_stride, column_stride};
  }
  TW_INLINE StridedMatrix transposed() const { return {data, dtype, column_stride, row_stride}; }
  TW_INLINE StridedMatrix<const Byte> source() const {
    return {data, dtype, row_stride, column_stride};
  }
};
using Source = StridedMatrix<const std::byte>;
using Destination = StridedMatrix<std::byte>;

// The side of a block that has all of its axis.
constexpr Index kWholeAxis = Index{1} << 60;

// x[i, j] = codes[i, j] · scales[i / block_rows, j / block_columns] · tensor_scale.
// E2M1 is packed along the rows. Either scale's data may be null.
struct ScaledMatrix {
  Destination codes{}, scales{};
  std::byte* tensor_scale = nullptr;
  Index block_rows = kWholeAxis, block_columns = kWholeAxis;

  TW_INLINE bool varies_along_rows() const { return block_columns != kWholeAxis; }
};

// output[i, j] = (Σₖ left[i, k] · right[j, k] + bias[i, j]) / output_scale. `amax` is that of what
// the scale multiplies.
struct ScaledProduct {
  Index rows, columns, terms;
  ScaledMatrix left, right;
  Destination bias, output;
  std::byte *output_scale, *amax;

  TW_INLINE ScaledProduct transposed() const {
    return {columns,      rows, terms, right, left, bias.transposed(), output.transposed(),
            output_scale, amax};
  }
};

}  // namespace tw
