// The target's Mma trait for each type, and the declaration of its capabilities.
#pragma once

#include "gpu/kernels/mma/fma.h"
#include "gpu/kernels/mma/tf32.h"

// The family's trait file, which cmake/GpuTargets.cmake names. It defines:
//   TW_MMA_16, TW_MMA_32   the traits for 16-bit types and for fp32
//   TW_CAPABILITIES        a symbol with two underscores before each capability. The loader
//                          reads its name from the ELF or PTX, with no call to the device
// and, where they apply:
//   TW_MMA_TF32            the trait for fp32 where TF32 is allowed
//   TW_FP8_IS_FNUZ         true or false, if there are FP8 instructions
//   TW_SPARSE_MMA          if there are sparse ones
//   TW_FEW_REGISTERS       if the most crowded kernels would spill
#include TW_FAMILY_HEADER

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
