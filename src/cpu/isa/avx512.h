// AVX-512 (F, BW, DQ, VL), with or without BF16 dot products: sixteen lanes, 32 registers.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "core/index.h"

namespace tw::cpu::TW_ISA {

constexpr int kLanes = 16;
constexpr int kTileVectors = 4;
using Vec = float __attribute__((vector_size(64)));
using Bits = std::uint32_t __attribute__((vector_size(64)));
using Halves = __m256i;

// GCC 12 warns of an uninitialised value inside the unmasked forms of these intrinsics.
constexpr __mmask16 kAllLanes = 0xffff;

TW_INLINE Bits zero_extend(Halves x) {
  return __builtin_bit_cast(Bits, _mm512_maskz_cvtepu16_epi32(kAllLanes, x));
}

TW_INLINE Halves sign_extend(const void* bytes) {
  return _mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i_u*>(bytes)));
}

TW_INLINE Halves truncate(Bits x) {
  return _mm512_maskz_cvtepi32_epi16(kAllLanes, __builtin_bit_cast(__m512i, x));
}

TW_INLINE Vec from_f16(Halves x) { return _mm512_maskz_cvtph_ps(kAllLanes, x); }

TW_INLINE Halves to_f16(Vec x) {
  return _mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT);
}

#ifdef __AVX512BF16__
#define TW_BF16_DOT
// Adds to each lane the dot product of the two bf16 pairs in that lane.
TW_INLINE Vec dot_bf16(Vec sum, Vec a, Vec b) {
  return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
}
#endif

}  // namespace tw::cpu::TW_ISA
