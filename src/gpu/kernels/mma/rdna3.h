// RDNA 3 and 3.5: WMMA 16×16×16. Both groups of lanes hold all sixteen terms of a row.
#pragma once

#include "gpu/kernels/mma/lanes.h"

#define TW_MMA_16 Rdna3Wmma
#define TW_MMA_32 Fma
#define TW_MMA_TF32 Bf16x3<Rdna3Wmma<Bf16>>
// Its WMMA has only twice the rate of dual-issued FMA.
#define TW_CAPABILITIES tw_capabilities__wmma__matrix_f16__matrix_bf16__matrix_bf16x3__slow_bf16x3

namespace tw::gpu {

template <class T>
struct Rdna3Wmma : Lanes<32, 16> {
  using Operand = Vector<Word, 8>;
  using Left = Operand;
  using Right = Operand;
  static constexpr unsigned kRowsByGroup = 1, kRowsBySum = 2;

  TW_INLINE static Left join(Chunk low, Chunk high) {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
  }
  TW_INLINE static Left left(const auto& read, int /*step*/) {
    return join(read(position(), 0), read(position(), 1));
  }
  TW_INLINE static Right right(const auto& read, int step) { return left(read, step); }

  TW_INLINE static Right share(Chunk own, int /*step*/) {
    Chunk other;
    TW_UNROLL for (int i = 0; i < 4; ++i) {
      other[i] = __builtin_amdgcn_permlanex16(own[i], own[i], 0x76543210, 0xfedcba98, false, true);
    }
    return group() == 0 ? join(own, other) : join(other, own);
  }

  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], Left a, const Right (&b)[Tiles]) {
    TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] = instruction(a, b[j], sums[j]);
  }

  TW_INLINE static Sums instruction(Operand a, Operand b, Sums sums) {
    using Halves = Vector<_Float16, 16>;
    using Shorts = Vector<short, 16>;
    if constexpr (__is_same(T, F16)) {
      return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as<Halves>(a), as<Halves>(b), sums);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as<Shorts>(a), as<Shorts>(b), sums);
    }
  }
};

}  // namespace tw::gpu
