// Element types, and their scalar conversions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/index.h"

namespace tw {

// kBool is for masks, the integers for offsets, lengths and pages, and kE8m0 for scales. An element
// of kE2m1 is a byte with two values. kI8 describes logged problems; no solver takes it.
// clang-format off
enum class DType {
  kF32, kF16, kBf16, kBool, kI32, kI64, kE4m3, kE5m2, kE4m3Fnuz, kE5m2Fnuz, kE2m1, kE8m0, kI8
};
// clang-format on

std::string_view name(DType dtype);
DType parse_dtype(std::string_view text, std::string_view what);

TW_INLINE constexpr Index size_of(DType dtype) {
  if (dtype == DType::kI64) return 8;
  if (dtype == DType::kF32 || dtype == DType::kI32) return 4;
  return dtype == DType::kF16 || dtype == DType::kBf16 ? 2 : 1;
}

// Whether the type is f32, f16 or bf16, which every general solver takes.
TW_INLINE constexpr bool is_float(DType dtype) { return dtype <= DType::kBf16; }
TW_INLINE constexpr bool is_fp8(DType dtype) {
  return dtype >= DType::kE4m3 && dtype <= DType::kE5m2Fnuz;
}
// core/narrow.h converts these.
TW_INLINE constexpr bool is_narrow(DType dtype) { return is_fp8(dtype) || dtype == DType::kE2m1; }
TW_INLINE constexpr bool is_integer(DType dtype) {
  return dtype == DType::kI32 || dtype == DType::kI64;
}

TW_INLINE std::uint32_t float_bits(float x) { return __builtin_bit_cast(std::uint32_t, x); }
TW_INLINE float from_bits(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

TW_INLINE float widen_bf16(std::uint16_t half) { return from_bits(std::uint32_t{half} << 16); }

// Narrowing rounds to nearest even, and keeps NaN.
TW_INLINE std::uint16_t narrow_bf16(float x) {
  const std::uint32_t bits = float_bits(x);
  if (__builtin_isnan(x)) return static_cast<std::uint16_t>((bits >> 16) | 0x40);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

TW_INLINE float widen_f16(std::uint16_t half) {
  const std::uint32_t magnitude = half & 0x7fffU;
  const std::uint32_t rebias = magnitude >= 0x7c00 ? 224 : 112;
  const std::uint32_t bits = magnitude < 0x400
                                 ? float_bits(static_cast<float>(magnitude) * 0x1p-24F)
                                 : (magnitude << 13) + (rebias << 23);
  return from_bits(bits | (half & 0x8000U) << 16);
}

TW_INLINE std::uint16_t narrow_f16(float x) {
  const std::uint32_t magnitude = float_bits(x) & 0x7fffffffU;
  std::uint32_t half = 0;
  if (magnitude >= float_bits(0x1p16F)) {
    half = __builtin_isnan(x) ? 0x7e00 : 0x7c00;
  } else if (magnitude < float_bits(0x1p-14F)) {
    // The last place of 0.5 is that of a subnormal half, so the addition does the rounding.
    half = float_bits(from_bits(magnitude) + 0.5F) - float_bits(0.5F);
  } else {
    half = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  }
  return static_cast<std::uint16_t>(half | ((float_bits(x) >> 16) & 0x8000));
}

// Tensors may start at any byte, so elements are copied and never dereferenced.
template <class T>
TW_INLINE T read_unaligned(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
TW_INLINE void write_unaligned(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// An element of a float type, or of a mask as 0 or 1.
TW_INLINE float read_element(DType dtype, const std::byte* from) {
  if (dtype == DType::kF32) return read_unaligned<float>(from);
  if (dtype == DType::kF16) return widen_f16(read_unaligned<std::uint16_t>(from));
  if (dtype == DType::kBf16) return widen_bf16(read_unaligned<std::uint16_t>(from));
  return *from == std::byte{0} ? 0.0F : 1.0F;
}

TW_INLINE Index read_integer(DType dtype, const std::byte* from) {
  return dtype == DType::kI64 ? read_unaligned<std::int64_t>(from)
                              : read_unaligned<std::int32_t>(from);
}

TW_INLINE void write_integer(DType dtype, std::byte* to, Index value) {
  if (dtype == DType::kI64) return write_unaligned(to, value);
  write_unaligned(to, static_cast<std::int32_t>(value));
}

TW_INLINE void write_element(DType dtype, std::byte* to, float value) {
  if (dtype == DType::kF32) {
    write_unaligned(to, value);
  } else if (is_float(dtype)) {
    write_unaligned(to, dtype == DType::kF16 ? narrow_f16(value) : narrow_bf16(value));
  } else {
    write_unaligned(to, value != 0);
  }
}

}  // namespace tw
