// AVX2 with FMA and F16C: eight lanes, sixteen registers.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "core/index.h"

namespace tw::cpu::TW_ISA {

constexpr int kLanes = 8;
constexpr int kTileVectors = 2;
using Vec = float __attribute__((vector_size(32)));
using Bits = std::uint32_t __attribute__((vector_size(32)));
using Halves = __m128i;

TW_INLINE Bits zero_extend(Halves x) { return __builtin_bit_cast(Bits, _mm256_cvtepu16_epi32(x)); }

TW_INLINE Halves truncate(Bits x) {
  const auto wide = __builtin_bit_cast(__m256i, x);
  return _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
}

TW_INLINE Vec from_f16(Halves x) { return _mm256_cvtph_ps(x); }
TW_INLINE Halves to_f16(Vec x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

}  // namespace tw::cpu::TW_ISA
