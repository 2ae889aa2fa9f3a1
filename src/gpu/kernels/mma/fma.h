// No matrix instruction: each lane reads its own rows and columns, and multiplies in registers.
#pragma once

#include "gpu/kernels/mma/lanes.h"

namespace tw::gpu {

template <class T>
struct Fma : Lanes<32, 8> {
  static constexpr int kSteps = kGroups;
  struct Left {
    Chunk rows[kSums];
  };

  TW_INLINE static Left left(const auto& read, int step) {
    return {{read(group() * kSums, step), read(group() * kSums + 1, step)}};
  }
  TW_INLINE static Chunk right(const auto& read, int step) { return read(position(), step); }
  TW_INLINE static Chunk share(Chunk own, int step) {
    TW_UNROLL for (int i = 0; i < 4; ++i) own[i] = from_group(own[i], step);
    return own;
  }

  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], const Left& a, const Chunk (&b)[Tiles]) {
    TW_UNROLL for (int k = 0; k < kPerChunk<T>; ++k) {
      TW_UNROLL for (int j = 0; j < Tiles; ++j) {
        TW_UNROLL for (int i = 0; i < kSums; ++i) {
          sums[j][i] = __builtin_fmaf(element<T>(a.rows[i], k), element<T>(b[j], k), sums[j][i]);
        }
      }
    }
  }
};

}  // namespace tw::gpu
