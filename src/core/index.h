// The integer type of sizes and offsets, and the arithmetic that tiling needs.
#pragma once

#include <cstdint>

// For functions that the CPU kernels share with portable code. An out-of-line copy compiled for
// AVX-512 could be the one that the linker keeps for every caller.
#define TW_INLINE [[gnu::always_inline]] inline

namespace tw {

using Index = std::int64_t;

TW_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
TW_INLINE constexpr Index round_up(Index a, Index unit) { return ceil_div(a, unit) * unit; }
TW_INLINE constexpr Index min(Index a, Index b) { return a < b ? a : b; }
TW_INLINE constexpr Index max(Index a, Index b) { return a > b ? a : b; }
TW_INLINE constexpr Index clamp(Index a, Index low, Index high) { return max(low, min(a, high)); }

// Splits a flat index: returns its place along an axis of `size`, and leaves the rest in `index`.
TW_INLINE constexpr Index take_digit(Index& index, Index size) {
  const Index digit = index % size;
  index /= size;
  return digit;
}

// The block size that cuts `total` into the fewest blocks of at most `limit`, as evenly as
// multiples of `unit` allow. Never zero.
TW_INLINE constexpr Index even_block(Index total, Index limit, Index unit = 1) {
  if (total <= limit) return max(total, 1);
  const Index whole_units = max(limit / unit, 1) * unit;
  return round_up(ceil_div(total, ceil_div(total, whole_units)), unit);
}

}  // namespace tw
