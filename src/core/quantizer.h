// Quantisation as its kernels see it, on the CPU and on a GPU.
#pragma once

#include "core/dropout.h"
#include "core/matrices.h"

namespace tw {

constexpr Index kQuantizeTile = 128;  // A task takes a square of this side.
constexpr int kHadamardPoints = 16;

// Flips some signs, and applies the orthonormal Hadamard matrix. That spreads an outlier over all
// the values, and cancels in a product of two operands that have both been through it.
template <class Floats>
TW_INLINE void hadamard(Floats (&x)[kHadamardPoints]) {
  constexpr unsigned kFlipped = 0x9b52;
  _Pragma("GCC unroll 16") for (int i = 0; i < kHadamardPoints; ++i) {
    x[i] *= (kFlipped >> i & 1) != 0 ? -0.25F : 0.25F;
  }
  _Pragma("GCC unroll 32") for (int butterfly = 0; butterfly < 32; ++butterfly) {
    const int gap = 1 << butterfly / 8, i = butterfly % 8 / gap * 2 * gap + butterfly % gap;
    const Floats sum = x[i] + x[i + gap];
    x[i + gap] = x[i] - x[i + gap];
    x[i] = sum;
  }
}

// What stochastic rounding adds to the value whose row and column have these DropoutWords.
template <class Floats, class Words>
TW_INLINE Floats dither(Words row, Words column) {
  return __builtin_bit_cast(Floats, scrambled(row ^ column) >> 16 << 7 | 0x3f800040U) - 1.5F;
}

// One matrix of floats, and its quantised form.
struct Quantizer {
  Index rows = 0, columns = 0;
  Destination values{};
  ScaledMatrix result{};
  NarrowFormat format{};
  std::byte *amax = nullptr, *seed = nullptr;  // Either may be null.
  bool is_transpose = false, rotates = false, power_of_two = false;
  bool finds_scales = false, owns_scales = false;  // A transpose may share the other result's.
  // A cell is the most of a block that is sure to lie in one tile.
  int cell_rows = 0, cell_columns = 0;

  TW_INLINE bool finds_scales_in_tile() const {
    return finds_scales && cell_rows == result.block_rows && cell_columns == result.block_columns &&
           cell_columns >= kHadamardPoints;
  }
  // A first pass leaves the amaxes in place of these scales, and they are then made into scales.
  TW_INLINE bool measures_blocks() const {
    return finds_scales && owns_scales && !finds_scales_in_tile();
  }
  TW_INLINE bool measures_tensor() const {
    return finds_scales && owns_scales && result.tensor_scale;
  }

  // The scale that takes a block's amax to the format's largest value.
  TW_INLINE std::uint32_t scale_code(float peak, float tensor_scale = 1) const {
    const float exact = peak / format.largest / tensor_scale;
    const DType dtype = result.scales.dtype;
    if (dtype == DType::kE8m0) return e8m0_above(exact);
    if (dtype == DType::kE4m3) return format_of(DType::kE4m3).narrow<std::uint32_t>(exact);
    if (__builtin_isnan(peak) && format.nan_code == 0) return float_bits(peak);
    return power_of_two ? e8m0_above(usable(exact)) << 23 : float_bits(usable(exact));
  }
  // The one that takes the largest block's scale to E4M3's largest value.
  TW_INLINE float tensor_scale_for(float peak) const {
    return usable(peak / (format.largest * format_of(DType::kE4m3).largest));
  }

  TW_INLINE DropoutWords random_words(Index seed_value) const {
    return {static_cast<std::uint64_t>(seed_value), 0, is_transpose ? 1 : 0};
  }

 private:
  TW_INLINE static float usable(float scale) {
    if (!(scale > 0 && scale < __builtin_inff())) return 1;  // NOLINT(*-boolean-expr): NaN.
    return scale < 0x1p-126F ? 0x1p-126F : scale;
  }
};

}  // namespace tw
