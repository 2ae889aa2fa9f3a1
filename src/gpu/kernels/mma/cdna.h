// CDNA 2 and later: MFMA 16×16×16, twice for each chunk, or 16×16×4 on fp32, four times.
#pragma once

#include "gpu/kernels/mma/lanes.h"

namespace tw::gpu {

template <class T>
struct CdnaMfma : Lanes<64, 16> {
  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], Chunk a, const Chunk (&b)[Tiles]) {
    TW_UNROLL for (int word = 0; word < 4; word += kPerWord<T>) {
      TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] = instruction(a, b[j], word, sums[j]);
    }
  }

 private:
  TW_INLINE static Sums instruction(Chunk a, Chunk b, int word, Sums sums) {
    using Halves = Vector<_Float16, 4>;
    using Shorts = Vector<short, 4>;
    if constexpr (__is_same(T, F32)) {
      return __builtin_amdgcn_mfma_f32_16x16x4f32(element<T>(a, word), element<T>(b, word), sums, 0,
                                                  0, 0);
    } else {
      const Vector<Word, 2> x = {a[word], a[word + 1]}, y = {b[word], b[word + 1]};
      if constexpr (__is_same(T, F16)) {
        return __builtin_amdgcn_mfma_f32_16x16x16f16(as<Halves>(x), as<Halves>(y), sums, 0, 0, 0);
      } else {
        return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<Shorts>(x), as<Shorts>(y), sums, 0, 0,
                                                         0);
      }
    }
  }
};

}  // namespace tw::gpu
