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

TW_INLINE Halves sign_extend(const void* bytes) { return _mm_cvtepi8_epi16(_mm_loadu_si64(bytes)); }

#define TW_SIGN_EXTENDS_PAIRS
TW_INLINE __m256i sign_extend_pair(const void* bytes) {
  return _mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i_u*>(bytes)));
}
TW_INLINE Halves half_of(__m256i pair, Index half) {
  return half == 0 ? _mm256_castsi256_si128(pair) : _mm256_extracti128_si256(pair, 1);
}

TW_INLINE Halves truncate(Bits x) {
  const auto wide = __builtin_bit_cast(__m256i, x);
  return _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
}

TW_INLINE Vec from_f16(Halves x) { return _mm256_cvtph_ps(x); }
TW_INLINE Halves to_f16(Vec x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

}  // namespace tw::cpu::TW_ISA
