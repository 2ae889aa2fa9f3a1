// RDNA 4: WMMA 16×16×16, with eight terms in each lane. A chunk of FP8 takes two.
#pragma once

#include "gpu/kernels/mma/lanes.h"

#define TW_MMA_16 Rdna4Wmma
#define TW_MMA_32 Fma
#define TW_MMA_TF32 Bf16x3<Rdna4Wmma<Bf16>>
#define TW_CAPABILITIES \
  tw_capabilities__wmma__matrix_f16__matrix_bf16__matrix_bf16x3__matrix_e4m3__matrix_sparse
#define TW_FP8_IS_FNUZ false
#define TW_SPARSE_MMA

namespace tw::gpu {

#if __clang_major__ >= 23 && defined(__AMDGPU__)
using SwmmacHalf = __fp16;
#else
using SwmmacHalf = _Float16;
#endif

template <class T>
struct Rdna4Wmma : Lanes<32, 16> {
  using Operand = Chunk;

  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], Chunk a, const Chunk (&b)[Tiles]) {
    if constexpr (kBytes<T> == 1) {
      TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] = on_fp8(a.lo, b[j].lo, sums[j]);
      TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] = on_fp8(a.hi, b[j].hi, sums[j]);
    } else {
      TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] = instruction(a, b[j], sums[j]);
    }
  }

  // SWMMAC 16×16×32.
  template <int Tiles>
  TW_INLINE static void multiply_sparse(Sums (&sums)[Tiles], Chunk a, Word positions,
                                        const Vector<Word, 8> (&b)[Tiles]) {
    const auto index = static_cast<int>(positions);
    TW_UNROLL for (int j = 0; j < Tiles; ++j) {
      if constexpr (__is_same(T, F16)) {
        sums[j] = __builtin_amdgcn_swmmac_f32_16x16x32_f16_w32(
            as<Vector<SwmmacHalf, 8>>(a), as<Vector<SwmmacHalf, 16>>(b[j]), sums[j], index);
      } else {
        sums[j] = __builtin_amdgcn_swmmac_f32_16x16x32_bf16_w32(
            as<Vector<short, 8>>(a), as<Vector<short, 16>>(b[j]), sums[j], index);
      }
    }
  }

  TW_INLINE static Sums on_fp8(Vector<Word, 2> a, Vector<Word, 2> b, Sums sums) {
    using Ints = Vector<int, 2>;
    if constexpr (__is_same(T, Fp8)) {
      return __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(as<Ints>(a), as<Ints>(b), sums);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x16_fp8_bf8_w32_gfx12(as<Ints>(a), as<Ints>(b), sums);
    }
  }

  TW_INLINE static Sums instruction(Operand a, Operand b, Sums sums) {
    using Halves = Vector<_Float16, 8>;
    using Shorts = Vector<short, 8>;
    if constexpr (__is_same(T, F16)) {
      return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as<Halves>(a), as<Halves>(b), sums);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(as<Shorts>(a), as<Shorts>(b), sums);
    }
  }
};

}  // namespace tw::gpu
