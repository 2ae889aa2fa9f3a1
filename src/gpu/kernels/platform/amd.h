// AMD GPUs, through clang's builtins. No ROCm header or library is needed.
#pragma once

#include "gpu/kernels/platform/device.h"

// The compiler keeps within the registers that leave room for this many waves on each SIMD.
#ifdef __GFX9__
#define TW_LEAST_WAVES 2
#else
#define TW_LEAST_WAVES 4
#endif
// The body reads its arguments where they lie, as it needs them. Those passed by value are all
// loaded at the start, and then crowd the scalar registers.
#define TW_KERNEL(name, Arguments, ...)                                              \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(kThreads, kThreads), \
                            amdgpu_waves_per_eu(TW_LEAST_WAVES))) void               \
  name(Arguments /*first*/) {                                                        \
    (__VA_ARGS__(*(const Arguments*)__builtin_amdgcn_kernarg_segment_ptr())).run();  \
  }

namespace tw::gpu {

TW_INLINE unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
TW_INLINE unsigned workgroup_index() { return __builtin_amdgcn_workgroup_id_x(); }

// Orders workgroup memory only, so that global loads stay in flight across it.
TW_INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

TW_INLINE std::uint32_t shuffle(std::uint32_t word, unsigned lane) {
  return __builtin_amdgcn_ds_bpermute(static_cast<int>(4 * lane), static_cast<int>(word));
}

constexpr std::uint32_t kZeroByte = 12;
TW_INLINE std::uint32_t pick_bytes(std::uint32_t word, std::uint32_t picks) {
  return __builtin_amdgcn_perm(word, word, picks);
}

TW_INLINE bool any_lane(bool condition) { return __builtin_amdgcn_ballot_w64(condition) != 0; }
TW_INLINE unsigned uniform(unsigned x) { return __builtin_amdgcn_readfirstlane(x); }
TW_INLINE auto fresh(auto x) {
  asm volatile("" : "+v"(x));
  return x;
}

TW_INLINE const auto& reread(const auto& arguments) { return (&arguments)[uniform(fresh(0U))]; }

TW_INLINE auto parked(const auto& value) { return value; }

TW_INLINE void keep_order() { __builtin_amdgcn_sched_barrier(0); }
// The mask lets VALU, SALU and TRANS instructions cross.
TW_INLINE void keep_reads_ahead() { __builtin_amdgcn_sched_barrier(0x406); }
TW_INLINE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
TW_INLINE float log2(float x) { return __builtin_amdgcn_logf(x); }
TW_INLINE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

}  // namespace tw::gpu
