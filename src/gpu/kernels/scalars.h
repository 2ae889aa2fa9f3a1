// For kernels that compute on single fp32 values, with no matrix instruction.
#pragma once

#include "core/dtype.h"
#include "gpu/kernels/elements.h"

namespace tw::gpu {

// Calls body(T{}) for the element type.
TW_INLINE void with_type(DType dtype, const auto& body) {
  if (dtype == DType::kF32) {
    body(F32{});
  } else if (dtype == DType::kF16) {
    body(F16{});
  } else {
    body(Bf16{});
  }
}

template <class T>
TW_INLINE void store_element(Address to, float value) {
  const float values[] = {value, 0};
  store_global(to, static_cast<typename T::Bits>(T::narrow(values)));
}

// Runs add(sums), as one block of a long sum. fp32 keeps its accuracy by starting each block from
// zero. In 16 bits the rounding of the result is far larger, and the registers stay free.
template <class T, int Rows, int Columns>
TW_INLINE void add_block(float (&sums)[Rows][Columns], const auto& add) {
  if constexpr (kBytes<T> == 2) {
    add(sums);
  } else {
    float block[Rows][Columns] = {};
    add(block);
    TW_UNROLL for (int i = 0; i < Rows; ++i) {
      TW_UNROLL for (int j = 0; j < Columns; ++j) sums[i][j] += block[i][j];
    }
  }
}

}  // namespace tw::gpu
