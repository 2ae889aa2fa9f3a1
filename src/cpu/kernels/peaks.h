// The largest magnitude among vectors, for an amax.
#pragma once

#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

using Peaks = std::int32_t __attribute__((vector_size(sizeof(Vec))));

// Raises each lane's magnitude_bits() to x's.
TW_INLINE Peaks raised(Peaks peaks, Vec x) {
  const Peaks bits = __builtin_bit_cast(Peaks, x) & 0x7fffffff;
  return bits > peaks ? bits : peaks;
}

template <int Gap>
struct Exchange {
  static constexpr std::uint32_t lane(int i) { return i ^ Gap; }
};

template <int Gap = kLanes / 2>
TW_INLINE std::uint32_t highest(Peaks peaks) {
  if constexpr (Gap == 0) {
    return peaks[0];
  } else {
    const auto x = __builtin_bit_cast(Vec, peaks);
    return highest<Gap / 2>(raised(peaks, shuffle<Exchange<Gap>>(x, x)));
  }
}

}  // namespace tw::cpu::TW_ISA
