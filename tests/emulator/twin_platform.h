// The platform of gpu/kernels/platform.h, for kernels compiled to run in the emulator.
// NOLINTBEGIN(bugprone-reserved-identifier, performance-no-int-to-ptr): it stands in for builtins.
#pragma once

#include <initializer_list>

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

// Workgroups run one after another.
inline void raise_global(Address at, std::uint32_t least) {
  if (load_global<std::uint32_t>(at) < least) store_global(at, least);
}

constexpr std::uint32_t kZeroByte = 4;
inline std::uint32_t pick_bytes(std::uint32_t word, std::uint32_t picks) {
  std::uint32_t picked = 0;
  for (int i = 0; i < 32; i += 8)
    picked |= (std::uint64_t{word} >> (picks >> i & 7) * 8 & 0xff) << i;
  return picked;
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

// Each register of `a` is two of four terms, and each four bits of `index` say which.
template <class A, class B, class Sums>
Sums sparse_instruction(Instruction instruction, A a, B b, Sums d, int index) {
  const auto kept = widened(a);
  const auto right = widened(b);
  float left[sizeof b / 2] = {};
  for (unsigned i = 0; i < sizeof a / 2; ++i)
    left[i / 2 * 4 + (index >> 2 * i & 3)] = kept.values[i];
  emulator::multiply(instruction, left, reinterpret_cast<const float*>(&right),
                     reinterpret_cast<float*>(&d));
  return d;
}

// SMFMAC's last argument picks a byte of the index.
#define TW_SPARSE_BUILTIN(name, instruction)                                         \
  template <class A, class B, class Sums>                                            \
  Sums name(A a, B b, Sums d, int index, int /*zero*/ = 0, int byte = 0) {           \
    return sparse_instruction(Instruction::instruction, a, b, d, index >> 8 * byte); \
  }
TW_SPARSE_BUILTIN(__builtin_amdgcn_swmmac_f32_16x16x32_f16_w32, kSwmmac)
TW_SPARSE_BUILTIN(__builtin_amdgcn_swmmac_f32_16x16x32_bf16_w32, kSwmmac)
TW_SPARSE_BUILTIN(__builtin_amdgcn_smfmac_f32_16x16x32_f16, kSmfmac)
TW_SPARSE_BUILTIN(__builtin_amdgcn_smfmac_f32_16x16x32_bf16, kSmfmac)

// Written from the formats' definitions, apart from the product's conversions.
inline float fp8_value(unsigned code, int fraction_bits) {
  const int top = 0x7f >> fraction_bits, exponent = (code & 0x7f) >> fraction_bits;
  const int one = 1 << fraction_bits, fraction = code % one;
#ifdef __gfx942__
  const int bias = top / 2 + 1;
  if (code == 0x80) return __builtin_nanf("");
#else
  const int bias = top / 2;
  if (fraction_bits == 2 && (code & 0x7f) == 0x7c)
    return code < 0x80 ? __builtin_inff() : -__builtin_inff();
  if (exponent == top && (fraction_bits == 2 || fraction == 7)) return __builtin_nanf("");
#endif
  const float size = __builtin_ldexpf(exponent == 0 ? 2 * fraction : one + fraction,
                                      exponent - bias - fraction_bits);
  return code < 0x80 ? size : -size;
}

inline auto __builtin_amdgcn_cvt_pk_f32_fp8(int word, bool high) {
  using Pair = float __attribute__((ext_vector_type(2)));
  const unsigned codes = static_cast<unsigned>(word) >> (high ? 16 : 0);
  return Pair{fp8_value(codes & 0xff, 3), fp8_value(codes >> 8 & 0xff, 3)};
}

// The kernels give it only values that need no rounding.
inline auto __builtin_amdgcn_cvt_pkrtz(float low, float high) {
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return Pair{static_cast<_Float16>(low), static_cast<_Float16>(high)};
}

template <class A, class B>
void fp8_instruction(Instruction instruction, const A& a, int a_fraction_bits, const B& b,
                     int b_fraction_bits, void* d) {
  static float values[2][256];
  for (unsigned code = values[0][255] == 0 ? 0 : 256; code < 256; ++code) {
    for (const int bits : {3, 2}) values[bits - 2][code] = fp8_value(code, bits);
  }
  const auto widen = [](const auto& registers, int fraction_bits, float* to) {
    const auto* codes = reinterpret_cast<const unsigned char*>(&registers);
    for (unsigned i = 0; i < sizeof registers; ++i) to[i] = values[fraction_bits - 2][codes[i]];
  };
  float left[sizeof a], right[sizeof b];
  widen(a, a_fraction_bits, left);
  widen(b, b_fraction_bits, right);
  emulator::multiply(instruction, left, right, static_cast<float*>(d));
}

#define TW_FP8_BUILTIN(name, instruction, b_fraction_bits)                   \
  template <class Registers, class Sums, class... Modifiers>                 \
  Sums name(Registers a, Registers b, Sums d, Modifiers... /*zero*/) {       \
    fp8_instruction(Instruction::instruction, a, 3, b, b_fraction_bits, &d); \
    return d;                                                                \
  }
TW_FP8_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12, kRdna4WmmaFp8, 3)
TW_FP8_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_fp8_bf8_w32_gfx12, kRdna4WmmaFp8, 2)
TW_FP8_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8, kMfmaFp8, 3)
TW_FP8_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8, kMfmaFp8, 2)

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
struct Fp8;
struct Fp8ByE5m2;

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
  if constexpr (__is_same(T, Fp8) || __is_same(T, Fp8ByE5m2)) {
    fp8_instruction(Instruction::kMmaSyncFp8, a, __is_same(T, Fp8) ? 3 : 2, b, 3, d);
  } else if constexpr (__is_same(T, Tf32)) {
    run(Instruction::kMmaSyncTf32, Floats{});
  } else if constexpr (__is_same(T, Bf16)) {
    run(Instruction::kMmaSync, Shorts{});
  } else {
    run(Instruction::kMmaSync, Halves{});
  }
}

}  // namespace tw::gpu
// NOLINTEND(bugprone-reserved-identifier, performance-no-int-to-ptr)
