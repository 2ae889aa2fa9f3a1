// NVIDIA GPUs, through clang's builtins and PTX. No CUDA header or library is needed.
#pragma once

#include "gpu/kernels/platform/device.h"

#define TW_KERNEL(name, Arguments, ...)                                     \
  extern "C" __attribute__((global, launch_bounds(kThreads, 1))) void name( \
      const Arguments arguments) {                                          \
    (__VA_ARGS__(arguments)).run();                                         \
  }

namespace tw::gpu {

TW_INLINE unsigned thread_index() {
  const unsigned index = __nvvm_read_ptx_sreg_tid_x();
  __builtin_assume(index < kThreads);
  return index;
}

TW_INLINE unsigned workgroup_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
TW_INLINE void barrier() { __syncthreads(); }

TW_INLINE std::uint32_t shuffle(std::uint32_t word, unsigned lane) {
  return __nvvm_shfl_sync_idx_i32(~0U, static_cast<int>(word), static_cast<int>(lane), 31);
}

constexpr std::uint32_t kZeroByte = 4;
TW_INLINE std::uint32_t pick_bytes(std::uint32_t word, std::uint32_t picks) {
  const std::uint32_t pairs = picks | picks >> 4;  // Its picks are four bits each.
  return __nvvm_prmt(static_cast<int>(word), 0,
                     static_cast<int>((pairs & 0xff) | (pairs >> 8 & 0xff00)));
}

TW_INLINE bool any_lane(bool condition) { return __nvvm_vote_any_sync(~0U, condition); }
TW_INLINE unsigned uniform(unsigned x) { return x; }
TW_INLINE auto fresh(auto x) {
  if constexpr (sizeof x == 4) asm volatile("" : "+r"(x));
  return x;
}
// Arguments take no registers here.
TW_INLINE const auto& reread(const auto& arguments) { return arguments; }

// What a wave shares would take a register in every lane, so it waits in shared memory.
template <class Value>
TW_INLINE const Value& parked(const Value& value) {
  struct Slot {
    alignas(Value) unsigned char bytes[sizeof(Value)];
  };
  Slot* slot = shared<Slot[kThreads / 32]>() + thread_index() / 32;
  __nvvm_bar_warp_sync(~0U);
  __builtin_memcpy(slot, &value, sizeof value);
  return *reinterpret_cast<const Value*>(slot);
}

// ptxas does the scheduling.
TW_INLINE void keep_order() {}
TW_INLINE void keep_reads_ahead() {
#if __CUDA_ARCH__ >= 890
  // For sm_90, it makes an FP8 multiply of fp16 ones and additions, and would put those off until
  // their operands spill. It moves nothing across this, which only signals a profiler.
  asm volatile("pmevent 0;");
#endif
}

TW_INLINE float exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
TW_INLINE float log2(float x) { return __nvvm_lg2_approx_f(x); }
TW_INLINE float reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }

struct Tf32;
struct Bf16;
struct Fp8;
struct Fp8ByE5m2;

// d += a b, with the registers in the order of the PTX manual.
template <class T>
TW_INLINE void mma_sync(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#define TW_MMA(shape, types)                                       \
  asm("mma.sync.aligned." shape ".row.col.f32." types              \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (__is_same(T, Tf32)) {
    TW_MMA("m16n8k8", "tf32.tf32");
  } else if constexpr (__is_same(T, Bf16)) {
    TW_MMA("m16n8k16", "bf16.bf16");
  } else if constexpr (__is_same(T, Fp8)) {
    TW_MMA("m16n8k32", "e4m3.e4m3");
  } else if constexpr (__is_same(T, Fp8ByE5m2)) {
    TW_MMA("m16n8k32", "e5m2.e4m3");
  } else {
    TW_MMA("m16n8k16", "f16.f16");
  }
#undef TW_MMA
}

}  // namespace tw::gpu
