// AArch64 NEON: four lanes, 32 registers.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#include "core/dtype.h"

namespace tw::cpu::TW_ISA {

constexpr int kLanes = 4;
constexpr int kTileVectors = 4;
using Vec = float __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));
using Halves = uint16x4_t;

TW_INLINE Bits zero_extend(Halves x) { return vmovl_u16(x); }
TW_INLINE Halves sign_extend(const void* bytes) {
  const int16x8_t wide = vmovl_s8(vcreate_s8(read_unaligned<std::uint32_t>(bytes)));
  return vreinterpret_u16_s16(vget_low_s16(wide));
}
TW_INLINE Halves truncate(Bits x) { return vmovn_u32(x); }
TW_INLINE Vec from_f16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
TW_INLINE Halves to_f16(Vec x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

}  // namespace tw::cpu::TW_ISA
