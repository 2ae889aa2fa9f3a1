// The indexing operators as their kernels see them. Strides are in bytes.
#pragma once

#include "core/matrices.h"

namespace tw {

// A tensor of [rows, lines, width]. A row is what an index picks.
struct IndexedRows {
  std::byte* data = nullptr;
  Index row_stride = 0, line_stride = 0, column_stride = 0;

  TW_INLINE std::byte* at(Index row, Index line, Index column) const {
    return data + row * row_stride + line * line_stride + column * column_stride;
  }
};

// With factor = alpha · scaling, along the width:
//   a gather     picked[i] = factor · table[index[i]]
//                scaling_gradient = alpha · Σ source[i] · table[index[i]], over rows and lines
//   a scatter    table[t] = Σ factor · picked[i] over index[i] = t, in order, plus the old table[t]
//                if it accumulates
struct IndexCall {
  DType dtype = DType::kF32;
  Index table_rows = 0, count = 0, lines = 0, width = 0;
  IndexedRows table, picked, source;
  Destination index{}, scaling{}, scaling_gradient{};  // One row each. The last two may be null.
  float alpha = 1;
  bool scatters = false, accumulates = false;
};

}  // namespace tw
