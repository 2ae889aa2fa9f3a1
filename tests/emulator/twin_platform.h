// The platform of gpu/kernels/platform.h, for kernels compiled to run in the emulator.
// NOLINTBEGIN(bugprone-reserved-identifier, performance-no-int-to-ptr): it stands in for builtins.
#pragma once

#include "hooks.h"

#ifdef _WIN32
#define TW_EXPORTED __attribute__((dllexport))
#define TW_GLOBAL __attribute__((selectany)) TW_EXPORTED
#else
#define TW_EXPORTED __attribute__((visibility("default")))
#define TW_GLOBAL __attribute__((weak)) TW_EXPORTED
#endif
#define TW_UNROLL
#define TW_KERNEL(name, Arguments, ...)                             \
  extern "C" TW_EXPORTED void name(const void* arguments) {         \
    (__VA_ARGS__(*static_cast<const Arguments*>(arguments))).run(); \
  }

namespace tw::gpu {

using emulator::any_lane;
using emulator::barrier;
using emulator::Instruction;
using emulator::shuffle;
using emulator::uniform;

inline unsigned thread_index() { return emulator::current_thread; }
inline unsigned workgroup_index() { return emulator::current_workgroup; }
inline auto fresh(auto x) { return x; }
inline const auto& reread(const auto& arguments) { return arguments; }
inline auto parked(const auto& value) { return value; }
inline void keep_order() {}
inline void keep_reads_ahead() {}
inline float log2(float x) { return __builtin_log2f(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }  // GPUs flush it too.

template <class Value>
Value& shared() {
  static char key;
  return *static_cast<Value*>(emulator::declare_shared(&key, sizeof(Value)));
}

template <class Value>
Value load_global(Address from) {
  emulator::access_global(from, sizeof(Value), false);
  return *reinterpret_cast<const Value*>(from);
}

template <class Value>
void store_global(Address to, Value value) {
  emulator::access_global(to, sizeof(Value), true);
  *reinterpret_cast<Value*>(to) = value;
}

template <class Value>
Value load_shared(const Value* from) {
  emulator::access_shared(from, sizeof(Value), false);
  return *from;
}

template <class Value>
void store_shared(Value* to, Value value) {
  emulator::access_shared(to, sizeof(Value), true);
  *to = value;
}

// Registers of bf16 are vectors of short, those of f16 vectors of _Float16, and those of TF32
// vectors of float, whose low 13 bits are ignored.
template <class Registers>
auto widened(Registers x) {
  using Element = __remove_cvref(decltype(x[0]));
  constexpr int kCount = sizeof x / sizeof(Element);
  using Floats __attribute__((ext_vector_type(kCount))) = float;
  using Words __attribute__((ext_vector_type(kCount))) = std::uint32_t;
  struct {
    Floats values;
  } result;
  if constexpr (__is_same(Element, short)) {
    result.values = __builtin_bit_cast(Floats, __builtin_convertvector(x, Words) << 16);
  } else if constexpr (__is_same(Element, float)) {
    result.values = __builtin_bit_cast(Floats, __builtin_bit_cast(Words, x) & 0xffffe000);
  } else {
    result.values = __builtin_convertvector(x, Floats);
  }
  return result;
}

template <class Registers, class Sums>
Sums matrix_instruction(Instruction instruction, Registers a, Registers b, Sums d) {
  const auto left = widened(a), right = widened(b);
  emulator::multiply(instruction, reinterpret_cast<const float*>(&left),
                     reinterpret_cast<const float*>(&right), reinterpret_cast<float*>(&d));
  return d;
}

#define TW_MATRIX_BUILTIN(name, instruction)                           \
  template <class Registers, class Sums, class... Modifiers>           \
  Sums name(Registers a, Registers b, Sums d, Modifiers... /*zero*/) { \
    return matrix_instruction(Instruction::instruction, a, b, d);      \
  }
TW_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32, kRdna3Wmma)
TW_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, kRdna3Wmma)
TW_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, kRdna4Wmma)
TW_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, kRdna4Wmma)
TW_MATRIX_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x16f16, kMfma16Bit)
TW_MATRIX_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k, kMfma16Bit)
TW_MATRIX_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x8_xf32, kMfmaXf32)

template <class Sums, class... Modifiers>
Sums __builtin_amdgcn_mfma_f32_16x16x4f32(float a, float b, Sums d, Modifiers... /*zero*/) {
  emulator::multiply(Instruction::kMfma32Bit, &a, &b, reinterpret_cast<float*>(&d));
  return d;
}

// Each lane reads from the other row of sixteen, at the place that its nibble of the selectors
// names.
inline std::uint32_t __builtin_amdgcn_permlanex16(std::uint32_t /*old*/, std::uint32_t word,
                                                  std::uint32_t low, std::uint32_t high,
                                                  bool /*inactive*/, bool /*bounds*/) {
  const unsigned lane = thread_index() % 32;
  return shuffle(word, (~lane & 16) | ((lane & 8 ? high : low) >> lane % 8 * 4 & 15));
}

struct Tf32;
struct Bf16;

template <class T>
void mma_sync(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  using Halves __attribute__((ext_vector_type(8))) = _Float16;
  using Shorts __attribute__((ext_vector_type(8))) = short;
  using Floats __attribute__((ext_vector_type(4))) = float;
  const std::uint32_t padded[4] = {b[0], b[1]};
  const auto run = [&]<class Registers>(Instruction instruction, Registers) {
    const Floats sums =
        matrix_instruction(instruction, __builtin_bit_cast(Registers, a),
                           __builtin_bit_cast(Registers, padded), __builtin_bit_cast(Floats, d));
    __builtin_memcpy(d, &sums, sizeof d);
  };
  if constexpr (__is_same(T, Tf32)) {
    run(Instruction::kMmaSyncTf32, Floats{});
  } else if constexpr (__is_same(T, Bf16)) {
    run(Instruction::kMmaSync, Shorts{});
  } else {
    run(Instruction::kMmaSync, Halves{});
  }
}

}  // namespace tw::gpu
// NOLINTEND(bugprone-reserved-identifier, performance-no-int-to-ptr)
