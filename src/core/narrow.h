// The floats of eight and four bits, and their scales. A code is the bits of one.
//
// `Floats` and `Words` are one float and one 32-bit word, or vectors of them.
#pragma once

#include "core/dtype.h"

namespace tw {

struct NarrowFormat {
  std::uint32_t sign_bit = 0, fraction_bits = 0, bias = 0;
  std::uint32_t largest_code = 0;  // Greater magnitudes are infinite or NaN.
  std::uint32_t nan_code = 0;      // Zero if there is none.
  float largest = 0;

  // The FNUZ forms have one NaN, in place of minus zero.
  TW_INLINE bool is_fnuz() const { return nan_code == 0x80; }
  TW_INLINE std::uint32_t least_normal_bits() const { return (128 - bias) << 23; }

  template <class Floats, class Words>
  TW_INLINE Floats widen(Words code) const {
    const Words magnitude = code & ((1U << sign_bit) - 1);
    const Words bits = (magnitude << (23 - fraction_bits)) + ((127 - bias) << 23);
    // Read as normal, a subnormal has a leading one too many and an exponent too few.
    const auto normal = __builtin_bit_cast(Floats, bits);
    const Floats subnormal = normal + normal - from_bits(least_normal_bits());
    Words value = __builtin_bit_cast(Words, subnormal < normal ? subnormal : normal);
    value = magnitude > largest_code ? bits | 0x7f800000U : value;
    value = code == (is_fnuz() ? nan_code : ~0U) ? value | 0x7fc00000U : value;
    return __builtin_bit_cast(Floats, value | code >> sign_bit << 31);
  }

  // Rounds to nearest even, saturates, and keeps NaN. A `dither` from -1/2 to 1/2 is added first,
  // in units of the last place.
  template <class Words, class Floats>
  TW_INLINE Words narrow(Floats x, Floats dither = Floats{}) const {
    const auto bits = __builtin_bit_cast(Words, x);
    const auto size = __builtin_bit_cast(Floats, bits & 0x7fffffffU);
    const Floats limited = size < largest ? size : Floats{} + largest;
    const Floats least = Floats{} + from_bits(least_normal_bits());
    const Words binade = __builtin_bit_cast(Words, limited > least ? limited : least) & 0x7f800000U;
    const auto place = __builtin_bit_cast(Floats, binade - (fraction_bits << 23));
    // The last place of this is that of the result, so the addition does the rounding.
    const Floats rounder = place * 0x1.8p23F;
    const Words places = __builtin_bit_cast(Words, limited + dither * place + rounder) -
                         __builtin_bit_cast(Words, rounder);
    const Words magnitude = places + ((binade - least_normal_bits()) >> (23 - fraction_bits));
    const Words code =
        magnitude == (is_fnuz() ? 0 : ~0U) ? magnitude : magnitude | bits >> 31 << sign_bit;
    return size <= __builtin_inff() ? code : Words{} + nan_code;
  }
};

TW_INLINE constexpr NarrowFormat format_of(DType dtype) {
  if (dtype == DType::kE5m2) return {7, 2, 15, 0x7b, 0x7f, 57344};
  if (dtype == DType::kE4m3Fnuz) return {7, 3, 8, 0x7f, 0x80, 240};
  if (dtype == DType::kE5m2Fnuz) return {7, 2, 16, 0x7f, 0x80, 57344};
  if (dtype == DType::kE2m1) return {3, 1, 1, 7, 0, 6};
  return {7, 3, 7, 0x7e, 0x7f, 448};
}

// E2M1 comes two to a byte, the first in the low bits.
TW_INLINE constexpr int packing_bits(DType dtype) { return dtype == DType::kE2m1 ? 1 : 0; }
TW_INLINE constexpr Index stored_size(DType dtype, Index values) {
  return (values + packing_bits(dtype)) >> packing_bits(dtype);
}
TW_INLINE std::uint32_t code_in_byte(DType dtype, std::uint32_t byte, Index column) {
  return dtype == DType::kE2m1 ? byte >> (column & 1) * 4 & 15 : byte;
}

// The least power of two that is not below x, or the largest that there is.
TW_INLINE std::uint32_t e8m0_above(float x) {
  if (__builtin_isnan(x)) return 255;
  if (x <= 0x1p-127F) return 0;
  return x >= 0x1p127F ? 254 : (float_bits(x) + 0x7fffff) >> 23;
}

// The least is a subnormal, and the greatest is NaN.
template <class Floats, class Words>
TW_INLINE Floats widen_e8m0(Words code) {
  return __builtin_bit_cast(Floats, code - 1U < 254U ? code << 23 : code << 23 | 1U << 22);
}

// A scale is f32, E8M0 or E4M3.
TW_INLINE float widen_scale(DType dtype, std::uint32_t code) {
  if (dtype == DType::kF32) return from_bits(code);
  if (dtype != DType::kE8m0) return format_of(DType::kE4m3).widen<float>(code);
  return widen_e8m0<float>(code);
}

// What a value is multiplied by before it is narrowed. Under a scale of zero, all are zero.
TW_INLINE float inverse_scale(float scale) {
  return __builtin_fabsf(scale) < 0x1p-127F ? 0 : 1 / scale;
}

// Magnitudes are compared by these bits, by which NaN is the greatest.
TW_INLINE std::uint32_t magnitude_bits(float x) { return float_bits(x) & 0x7fffffffU; }

// As read_element and write_element, for any float type. `column` picks one of a byte's two.
TW_INLINE float read_number(DType dtype, const std::byte* from, Index column = 0) {
  if (dtype != DType::kE8m0 && !is_narrow(dtype)) return read_element(dtype, from);
  const std::uint32_t byte = read_unaligned<std::uint8_t>(from);
  if (dtype == DType::kE8m0) return widen_scale(dtype, byte);
  return format_of(dtype).widen<float>(code_in_byte(dtype, byte, column));
}

TW_INLINE void write_number(DType dtype, std::byte* to, float value) {
  if (dtype != DType::kE8m0 && !is_narrow(dtype)) return write_element(dtype, to, value);
  const std::uint32_t code =
      dtype == DType::kE8m0 ? e8m0_above(value) : format_of(dtype).narrow<std::uint32_t>(value);
  write_unaligned(to, static_cast<std::uint8_t>(code));
}

}  // namespace tw
