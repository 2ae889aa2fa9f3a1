// CDNA 2 and later: MFMA 16×16×16, the xf32 16×16×8 or FP8's 16×16×32, twice for each chunk, or
// 16×16×4 on fp32, four times.
#pragma once

#include "gpu/kernels/mma/lanes.h"

#define TW_MMA_16 CdnaMfma
#define TW_MMA_32 CdnaMfma
#ifndef __gfx90a__
#define TW_SPARSE_MMA
#endif
#if defined(__gfx90a__)
// Its fp32 MFMA has a quarter of bf16's rate, so a split would gain nothing.
#define TW_CAPABILITIES tw_capabilities__mfma__matrix_f16__matrix_bf16__matrix_f32
#elif defined(__gfx942__)  // gfx950 has no xf32, and so neither has their generic target.
#define TW_MMA_TF32 RoundedTf32<CdnaMfma<Tf32>>
#define TW_CAPABILITIES \
  tw_capabilities__mfma__matrix_f16__matrix_bf16__matrix_f32__matrix_tf32__matrix_e4m3fnuz__matrix_sparse
#define TW_FP8_IS_FNUZ true
#else
#define TW_MMA_TF32 Bf16x3<CdnaMfma<Bf16>>
#ifdef __gfx950__  // The two differ in their form of FP8 as well.
#define TW_CAPABILITIES \
  tw_capabilities__mfma__matrix_f16__matrix_bf16__matrix_f32__matrix_bf16x3__matrix_e4m3__matrix_sparse
#define TW_FP8_IS_FNUZ false
#else
#define TW_CAPABILITIES \
  tw_capabilities__mfma__matrix_f16__matrix_bf16__matrix_f32__matrix_bf16x3__matrix_sparse
#endif
#endif

namespace tw::gpu {

template <class T>
struct CdnaMfma : Lanes<64, 16> {
  using Operand = Vector<Word, 2>;

  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], Chunk a, const Chunk (&b)[Tiles]) {
    TW_UNROLL for (int word = 0; word < 4; word += __is_same(T, F32) ? 1 : 2) {
      TW_UNROLL for (int j = 0; j < Tiles; ++j) {
        if constexpr (__is_same(T, F32)) {
          sums[j] = __builtin_amdgcn_mfma_f32_16x16x4f32(element<T>(a, word),
                                                         element<T>(b[j], word), sums[j], 0, 0, 0);
        } else {
          sums[j] = instruction({a[word], a[word + 1]}, {b[j][word], b[j][word + 1]}, sums[j]);
        }
      }
    }
  }

  // SMFMAC 16×16×32, twice.
  template <int Tiles>
  TW_INLINE static void multiply_sparse(Sums (&sums)[Tiles], Chunk a, Word positions,
                                        const Vector<Word, 8> (&b)[Tiles]) {
    TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] =
        on_sparse<0>(a.lo, positions, b[j].lo, sums[j]);
    TW_UNROLL for (int j = 0; j < Tiles; ++j) sums[j] =
        on_sparse<1>(a.hi, positions, b[j].hi, sums[j]);
  }

  template <int Byte>
  TW_INLINE static Sums on_sparse(Operand a, Word positions, Chunk b, Sums sums) {
    const auto index = static_cast<int>(positions);
    if constexpr (__is_same(T, F16)) {
      return __builtin_amdgcn_smfmac_f32_16x16x32_f16(
          as<Vector<_Float16, 4>>(a), as<Vector<_Float16, 8>>(b), sums, index, 0, Byte);
    } else {
      return __builtin_amdgcn_smfmac_f32_16x16x32_bf16(
          as<Vector<short, 4>>(a), as<Vector<short, 8>>(b), sums, index, 0, Byte);
    }
  }

  TW_INLINE static Sums instruction(Operand a, Operand b, Sums sums) {
    using Floats = Vector<float, 2>;
    using Halves = Vector<_Float16, 4>;
    using Shorts = Vector<short, 4>;
    if constexpr (__is_same(T, Tf32)) {
      return __builtin_amdgcn_mfma_f32_16x16x8_xf32(as<Floats>(a), as<Floats>(b), sums, 0, 0, 0);
    } else if constexpr (__is_same(T, Fp8)) {
      return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(as<Index>(a), as<Index>(b), sums, 0, 0, 0);
    } else if constexpr (__is_same(T, Fp8ByE5m2)) {
      return __builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8(as<Index>(a), as<Index>(b), sums, 0, 0, 0);
    } else if constexpr (__is_same(T, F16)) {
      return __builtin_amdgcn_mfma_f32_16x16x16f16(as<Halves>(a), as<Halves>(b), sums, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<Shorts>(a), as<Shorts>(b), sums, 0, 0, 0);
    }
  }
};

}  // namespace tw::gpu
