// The target's Mma trait for each type, and the declaration of its capabilities.
#pragma once

#include "gpu/kernels/mma/fma.h"
#include "gpu/kernels/mma/tf32.h"

// The loader reads the capabilities from this symbol's name, which needs no call to the device and
// is the same in ELF and in PTX. Two underscores come before each word. TW_FP8_IS_FNUZ is defined
// where there are FP8 instructions, and TW_SPARSE_MMA where there are sparse ones.
#if defined(__GFX12__)
#include "gpu/kernels/mma/rdna4.h"
#define TW_MMA_16 Rdna4Wmma
#define TW_MMA_32 Fma
#define TW_MMA_TF32 Bf16x3<Rdna4Wmma<Bf16>>
#define TW_CAPABILITIES \
  tw_capabilities__wmma__matrix_f16__matrix_bf16__matrix_bf16x3__matrix_e4m3__matrix_sparse
#define TW_FP8_IS_FNUZ false
#define TW_SPARSE_MMA
#elif defined(__GFX11__)
#include "gpu/kernels/mma/rdna3.h"
#define TW_MMA_16 Rdna3Wmma
#define TW_MMA_32 Fma
#define TW_MMA_TF32 Bf16x3<Rdna3Wmma<Bf16>>
// Its WMMA has only twice the rate of dual-issued FMA.
#define TW_CAPABILITIES tw_capabilities__wmma__matrix_f16__matrix_bf16__matrix_bf16x3__slow_bf16x3
#elif defined(__GFX9__)
#include "gpu/kernels/mma/cdna.h"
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
#elif defined(__NVPTX__)
#include "gpu/kernels/mma/nvidia.h"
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
#else
#define TW_MMA_16 Fma
#define TW_MMA_32 Fma
#define TW_CAPABILITIES tw_capabilities__fma
#endif

extern "C" {
__attribute__((used)) TW_GLOBAL int TW_CAPABILITIES;
}

namespace tw::gpu {

template <class T>
struct Mma : TW_MMA_16<T> {};
template <>
struct Mma<F32> : TW_MMA_32<F32> {};

// Like TW_FOR_EACH_TYPE, for the type that only some targets have.
#ifdef TW_MMA_TF32
template <>
struct Mma<Tf32> : TW_MMA_TF32 {};
#define TW_FOR_TF32(kernels) kernels(tf32, Tf32)
#else
#define TW_FOR_TF32(kernels)
#endif

constexpr int kWaves = kThreads / Mma<F16>::kWave;  // In a workgroup.

TW_INLINE unsigned wave_index() { return uniform(thread_index() / Mma<F16>::kWave); }

}  // namespace tw::gpu
