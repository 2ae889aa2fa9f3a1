// Reads attention's tensors, whose types are known only at run time.
#pragma once

#include "gpu/kernels/attention_arguments.h"
#include "gpu/kernels/runs.h"
#include "gpu/kernels/scalars.h"

namespace tw::gpu {

constexpr float kLog2e = 1.44269504F;

TW_INLINE Address address_in(const Heads& tensor, Index sequence, Index head = 0, Index row = 0,
                             Index column = 0) {
  return reinterpret_cast<Address>(tensor.data) + sequence * tensor.sequence_stride +
         head * tensor.head_stride + row * tensor.row_stride + column * tensor.column_stride;
}

TW_INLINE float load_float(DType dtype, Address from) {
  if (dtype == DType::kF32) return load_element<F32>(from);
  const Word bits = load_global<std::uint16_t>(from);
  return dtype == DType::kF16 ? F16::widen(bits, 0) : Bf16::widen(bits, 0);
}

TW_INLINE float load_float(const Heads& tensor, Index sequence, Index head = 0, Index row = 0,
                           Index column = 0) {
  return load_float(tensor.dtype, address_in(tensor, sequence, head, row, column));
}

// The Memory of core/sequences.h, for a value of each lane or of the whole wave.
template <bool Uniform>
struct DeviceMemory {
  TW_INLINE static Index integer(const std::byte* at, DType dtype) {
    const auto word = [&](int i) {
      const Word loaded = load_global<Word>(reinterpret_cast<Address>(at) + 4 * i);
      return Uniform ? uniform(loaded) : loaded;
    };
    const Word low = word(0);
    if (dtype == DType::kI32) return static_cast<std::int32_t>(low);
    return static_cast<Index>(std::uint64_t{word(1)} << 32 | low);
  }
};
using LaneMemory = DeviceMemory<false>;
using WaveMemory = DeviceMemory<true>;

}  // namespace tw::gpu
