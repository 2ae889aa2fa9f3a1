// Reads narrow floats, a vector at a time.
//
// A reader's vector(run, i) gives the values from the ith on of a contiguous run, divided by kGain.
// The caller has a scale to multiply by anyway.
#pragma once

#include "core/matrices.h"
#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));

// Through the processor's fp16 conversion, which sees to subnormals.
struct E4m3Codes {
  static constexpr float kGain = 256;
  static constexpr Index kBytes = 1;

  TW_INLINE static Vec vector(const std::byte* run, Index i) {
    return from_f16(as_f16<HalfBits>(sign_extend(run + i)));
  }

  template <class Shorts, class Register>
  TW_INLINE static Register as_f16(Register codes) {
    const auto shifted = Shorts(__builtin_bit_cast(Shorts, codes) << 7);
    // The sign is also in the exponent's top bit, which should be set in a NaN alone. Only a NaN
    // carries into it.
    return __builtin_bit_cast(Register, shifted ^ ((shifted + 0x80) & 0x4000));
  }
};

struct Fp8Codes {
  static constexpr float kGain = 1;
  static constexpr Index kBytes = 1;
  NarrowFormat format;

  TW_INLINE Vec vector(const std::byte* run, Index i) const {
    return format.widen<Vec>(zero_extend(sign_extend(run + i)) & 0xffU);
  }
};

// i must be even.
struct E2m1Codes {
  static constexpr float kGain = 1;

  TW_INLINE static Vec vector(const std::byte* run, Index i) {
    std::uint32_t words[2] = {};
    __builtin_memcpy(words, run + i / 2, kLanes / 2);
    const Bits lanes = __builtin_convertvector(lane_numbers(), Bits);
    const Bits word = lanes < 8U ? Bits{} + words[0] : Bits{} + words[1];
    const Bits codes = word >> lanes % 8U * 4U;
    constexpr NarrowFormat kFormat = format_of(DType::kE2m1);
#ifndef __clang__
    // A register holds every value, or every magnitude, and the shuffle ignores higher bits.
    if constexpr (kLanes >= 8) {
      const Vec values = __builtin_shuffle(kFormat.widen<Vec>(lanes), codes);
      return kLanes == 16 ? values : as_floats(as_bits(values) | codes >> 3 << 31);
    }
#endif
    return kFormat.widen<Vec>(codes & 15U);
  }
};

// One of the two vectors from the ith value on.
template <class Codes>
TW_INLINE Vec of_pair(const Codes& codes, const std::byte* run, Index i, Index half) {
  return codes.vector(run, i + half * kLanes);
}

#ifdef TW_SIGN_EXTENDS_PAIRS
// A caller that reads both has the integer work done once, on a whole register.
TW_INLINE Vec of_pair(E4m3Codes /*codes*/, const std::byte* run, Index i, Index half) {
  using Shorts = std::uint16_t __attribute__((vector_size(sizeof(Vec))));
  return from_f16(half_of(E4m3Codes::as_f16<Shorts>(sign_extend_pair(run + i)), half));
}
#endif

// As widen_scale(), for the scales from the ith on of a contiguous run.
TW_INLINE Vec scale_vector(DType dtype, const std::byte* run, Index i) {
  if (dtype == DType::kF32) return load_elements<DType::kF32>(run + 4 * i);
  if (dtype == DType::kE4m3) return E4m3Codes::vector(run, i) * E4m3Codes::kGain;
  return widen_e8m0<Vec>(zero_extend(sign_extend(run + i)) & 0xffU);
}

// Calls body(reader).
template <class Body>
TW_INLINE void with_codes(DType dtype, const Body& body) {
  if (dtype == DType::kE4m3) return body(E4m3Codes{});
  if (dtype == DType::kE2m1) return body(E2m1Codes{});
  body(Fp8Codes{format_of(dtype)});
}

// A view of FP8 for copy.h.
template <class Codes>
struct Fp8View {
  Source matrix;
  Codes codes;

  TW_INLINE bool runs_across() const { return matrix.column_stride == 1; }
  TW_INLINE bool runs_down() const { return matrix.row_stride == 1; }
  TW_INLINE float get(Index i, Index j) const { return read_number(matrix.dtype, matrix.at(i, j)); }
  TW_INLINE Vec get_across(Index i, Index j) const {
    return codes.vector(matrix.at(i, j), 0) * Codes::kGain;
  }
  TW_INLINE Vec get_down(Index i, Index j) const { return get_across(i, j); }
};

}  // namespace tw::cpu::TW_ISA
