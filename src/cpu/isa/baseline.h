// Four lanes and sixteen registers: SSE2, and any processor that has no file of its own.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace tw::cpu::TW_ISA {

constexpr int kLanes = 4;
constexpr int kTileVectors = 2;
using Vec = float __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));
using Halves = std::uint16_t __attribute__((vector_size(8)));

TW_INLINE Bits zero_extend(Halves x) { return __builtin_convertvector(x, Bits); }
TW_INLINE Halves truncate(Bits x) { return __builtin_convertvector(x, Halves); }

TW_INLINE Halves sign_extend(const void* bytes) {
  using Bytes = std::int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(read_unaligned<Bytes>(bytes), Halves);
}

TW_INLINE Vec from_f16(Halves x) {
  const Bits half = zero_extend(x), magnitude = half & 0x7fffU;
  const Bits rebiased = (magnitude << 13) + (112U << 23);
  const Bits normal = magnitude >= 0x7c00U ? rebiased + (112U << 23) : rebiased;
  const Vec subnormal = __builtin_bit_cast(Vec, rebiased + (1U << 23)) - 0x1p-14F;
  const Bits bits = magnitude < 0x400U ? __builtin_bit_cast(Bits, subnormal) : normal;
  return __builtin_bit_cast(Vec, bits | (half & 0x8000U) << 16);
}

TW_INLINE Halves to_f16(Vec x) {
  return Halves{narrow_f16(x[0]), narrow_f16(x[1]), narrow_f16(x[2]), narrow_f16(x[3])};
}

}  // namespace tw::cpu::TW_ISA
