// A tensor as attention's kernels address it, on the CPU and on a GPU.
#pragma once

#include <cstddef>

#include "core/dtype.h"
#include "core/index.h"

namespace tw {

// A tile of queries and one of keys, at full width, must fit a thread's fixed buffer.
constexpr Index kMaxHeadWidth = 4096;

// A matrix for each sequence and head. Strides are in bytes, and zero for an axis that is absent or
// broadcast. Packed sequences follow one another along the rows; a page takes a sequence's place.
struct Heads {
  std::byte* data = nullptr;  // Null if the problem leaves the tensor out.
  DType dtype = DType::kF32;
  int width = 0;  // The columns, if they are those of a head.
  Index sequence_stride = 0, head_stride = 0, row_stride = 0, column_stride = 0;

  TW_INLINE std::byte* at(Index sequence, Index head = 0, Index row = 0, Index column = 0) const {
    return data + sequence * sequence_stride + head * head_stride + row * row_stride +
           column * column_stride;
  }
  // The same from a sequence's first row on. A tensor that is left out stays so.
  TW_INLINE Heads from(Index sequence, Index row) const {
    Heads moved = *this;
    if (data) moved.data = at(sequence, 0, row);
    return moved;
  }
};

}  // namespace tw
