// NVIDIA sm_80 and later: mma.sync m16n8k16, m16n8k8 on TF32, or from sm_89 m16n8k32 on FP8. It
// computes the transpose of two tiles at once: its sixteen rows are two tiles of our right operand,
// and its eight columns one tile of our left.
#pragma once

#include "gpu/kernels/mma/lanes.h"

#define TW_MMA_16 NvidiaMma
#define TW_MMA_32 Fma
#define TW_MMA_TF32 RoundedTf32<NvidiaMma<Tf32>>
// It has as many vector registers as the others, but they also hold what a wave shares.
#define TW_FEW_REGISTERS
#if __CUDA_ARCH__ >= 890
// Its FP8 instructions are reported to sum in fewer bits than fp32 has.
#define TW_CAPABILITIES \
  tw_capabilities__mma_sync__matrix_f16__matrix_bf16__matrix_tf32__few_registers__matrix_e4m3__coarse_fp8_sums
#define TW_FP8_IS_FNUZ false
#else
#define TW_CAPABILITIES \
  tw_capabilities__mma_sync__matrix_f16__matrix_bf16__matrix_tf32__few_registers
#endif

namespace tw::gpu {

template <class T>
struct NvidiaMma : Lanes<32, 8> {
  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], Chunk a, const Chunk (&b)[Tiles]) {
    static_assert(Tiles % 2 == 0);
    TW_UNROLL for (int word = 0; word < 4; word += 2) {
      TW_UNROLL for (int j = 0; j < Tiles; j += 2) {
        float d[] = {sums[j][0], sums[j][1], sums[j + 1][0], sums[j + 1][1]};
        mma_sync<T>(d, {b[j][word], b[j + 1][word], b[j][word + 1], b[j + 1][word + 1]},
                    {a[word], a[word + 1]});
        sums[j] = Sums{d[0], d[1]};
        sums[j + 1] = Sums{d[2], d[3]};
      }
    }
  }
};

}  // namespace tw::gpu
