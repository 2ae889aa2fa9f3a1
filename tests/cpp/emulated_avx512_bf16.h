// AVX-512's shape (sixteen lanes, a tile of 6 × 4 vectors) and its BF16 dot product, built from
// AVX2. It tests the tiling and the paired packing on processors that lack the instructions.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "core/dtype.h"

namespace tw::cpu::TW_ISA {

constexpr int kLanes = 16;
constexpr int kTileVectors = 4;
using Vec = float __attribute__((vector_size(64)));
using Bits = std::uint32_t __attribute__((vector_size(64)));
using Halves = std::uint16_t __attribute__((vector_size(32)));

struct TwoVecs {
  __m256 low, high;
};

struct TwoHalves {
  __m128i low, high;
};

TW_INLINE Bits zero_extend(Halves x) { return __builtin_convertvector(x, Bits); }
TW_INLINE Halves truncate(Bits x) { return __builtin_convertvector(x, Halves); }

TW_INLINE Halves sign_extend(const void* bytes) {
  using Bytes = std::int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(read_unaligned<Bytes>(bytes), Halves);
}

TW_INLINE Vec from_f16(Halves x) {
  const auto parts = __builtin_bit_cast(TwoHalves, x);
  return __builtin_bit_cast(Vec, TwoVecs{_mm256_cvtph_ps(parts.low), _mm256_cvtph_ps(parts.high)});
}

TW_INLINE Halves to_f16(Vec x) {
  const auto parts = __builtin_bit_cast(TwoVecs, x);
  return __builtin_bit_cast(Halves,
                            TwoHalves{_mm256_cvtps_ph(parts.low, _MM_FROUND_TO_NEAREST_INT),
                                      _mm256_cvtps_ph(parts.high, _MM_FROUND_TO_NEAREST_INT)});
}

// Out of line, since the compiler takes minutes over a tile of these.
#define TW_BF16_DOT
[[gnu::noinline]] inline Vec dot_bf16(Vec sum, Vec a, Vec b) {
  const auto high = [](Vec x) { return Vec(Bits(x) & 0xffff0000U); };
  const auto low = [](Vec x) { return Vec(Bits(x) << 16); };
  return sum + high(a) * high(b) + low(a) * low(b);
}

}  // namespace tw::cpu::TW_ISA
