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
TW_INLINE void keep_reads_ahead() {}

TW_INLINE float exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
TW_INLINE float log2(float x) { return __nvvm_lg2_approx_f(x); }
TW_INLINE float reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }

struct Tf32;
struct Bf16;

// d += a b, with the registers in the order of the PTX manual.
template <class T>
TW_INLINE void mma_sync(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#define TW_MMA(shape, type)                                        \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type      \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (__is_same(T, Tf32)) {
    TW_MMA("m16n8k8", "tf32");
  } else if constexpr (__is_same(T, Bf16)) {
    TW_MMA("m16n8k16", "bf16");
  } else {
    TW_MMA("m16n8k16", "f16");
  }
#undef TW_MMA
}

}  // namespace tw::gpu
