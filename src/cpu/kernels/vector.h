// Vector operations in the compiler's own notation, over the types of one instruction set.
// The build names that set's file in TW_ISA_HEADER, and its namespace in TW_ISA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/dtype.h"
#include "core/index.h"
#include "cpu/cache_line.h"

#include TW_ISA_HEADER

// For lambdas whose arguments must stay in registers.
#define TW_INLINE_LAMBDA __attribute__((always_inline))

namespace tw::cpu::TW_ISA {

constexpr float kInfinity = __builtin_inff();

template <int N>
using Constant = std::integral_constant<int, N>;

// Calls body(i) for each i below N, with i a constant, so that arrays of vectors stay in registers.
template <int N, class Body>
TW_INLINE void unroll(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>)
      TW_INLINE_LAMBDA { (body(Constant<I>{}), ...); }(std::make_integer_sequence<int, N>{});
}

// Calls body(count) with count, from 1 to Max, as a constant.
template <int Max, class Body>
TW_INLINE void with_constant(Index count, const Body& body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_constant<Max - 1>(count, body);
  }
  body(Constant<Max>{});
}

TW_INLINE Bits as_bits(Vec x) { return __builtin_bit_cast(Bits, x); }
TW_INLINE Vec as_floats(Bits x) { return __builtin_bit_cast(Vec, x); }

TW_INLINE Vec splat(float x) {
  return [x]<int... I>(std::integer_sequence<int, I...>) TW_INLINE_LAMBDA {
    return Vec{(static_cast<void>(I), x)...};
  }(std::make_integer_sequence<int, kLanes>{});
}

TW_INLINE Vec lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>)
             TW_INLINE_LAMBDA { return Vec{I...}; }(std::make_integer_sequence<int, kLanes>{});
}

// The first `count` lanes, or all the others, with zeros in place of the rest.
TW_INLINE Vec first_lanes(Vec x, Index count) {
  return lane_numbers() < static_cast<float>(count) ? x : Vec{};
}
TW_INLINE Vec lanes_after(Vec x, Index count) {
  return lane_numbers() < static_cast<float>(count) ? Vec{} : x;
}

TW_INLINE Vec load(const float* from) { return read_unaligned<Vec>(from); }

// Through a float type, so that the compiler knows that indices and pointers are unchanged.
TW_INLINE void store(float* to, Vec x) {
  using Unaligned __attribute__((aligned(4))) = Vec;
  *reinterpret_cast<Unaligned*>(to) = x;
}

TW_INLINE void clear(float* words, Index count) { __builtin_memset(words, 0, 4 * count); }

// Stops the compiler from loading x again for each use, or fusing it into the next operation.
template <class Vector>
TW_INLINE Vector in_register(Vector x) {
#ifdef __AVX512F__
  asm("" : "+v"(x));
#elif defined(__AVX__)
  if constexpr (sizeof x <= 32) asm("" : "+v"(x));  // The tests also emulate wider vectors.
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#endif
  return x;
}

TW_INLINE Vec absolute(Vec x) { return as_floats(as_bits(x) & 0x7fffffffU); }

// Ignores a NaN in `a`.
TW_INLINE Vec maximum(Vec a, Vec b) { return a > b ? a : b; }

// Lane i of the result is lane Pick::lane(i) of a followed by b.
template <class Pick>
TW_INLINE Vec shuffle(Vec a, Vec b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) TW_INLINE_LAMBDA {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick::lane(I)...);
#else
    return __builtin_shuffle(a, b, Bits{Pick::lane(I)...});
#endif
  }(std::make_integer_sequence<int, kLanes>{});
}

// Within each group of lanes, alternates runs of `Run` lanes from one half of a and of b.
template <int Group, int Run, int Half>
struct Interleave {
  static constexpr std::uint32_t lane(int i) {
    const int run = i % Group / Run;
    return run % 2 * kLanes + i / Group * Group + Half * Group / 2 + run / 2 * Run + i % Run;
  }
};

template <int Group, int Run>
TW_INLINE void interleave(Vec& a, Vec& b) {
  const Vec low = shuffle<Interleave<Group, Run, 0>>(a, b);
  b = shuffle<Interleave<Group, Run, 1>>(a, b);
  a = low;
}

template <int Block>
TW_INLINE void swap_blocks(Vec (&rows)[kLanes]) {
  if constexpr (Block < kLanes) {
    unroll<kLanes>([&](auto i) TW_INLINE_LAMBDA {
      if constexpr ((i & Block) == 0) interleave<2 * Block, Block>(rows[i], rows[i + Block]);
    });
    swap_blocks<2 * Block>(rows);
  }
}

// Transposes each 4×4 block with the cheap in-lane shuffles, and then moves whole blocks.
TW_INLINE void transpose(Vec (&rows)[kLanes]) {
  unroll<kLanes / 4>([&](auto block) TW_INLINE_LAMBDA {
    Vec* r = rows + 4 * block;
    interleave<4, 1>(r[0], r[2]);
    interleave<4, 1>(r[1], r[3]);
    interleave<4, 1>(r[0], r[1]);
    interleave<4, 1>(r[2], r[3]);
  });
  swap_blocks<4>(rows);
}

TW_INLINE float sum_lanes(Vec x) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
  return sum;
}

template <class Mask>
TW_INLINE bool any_lane(Mask mask) {
  int any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= mask[lane];
  return any != 0;
}

// e^x for x ≤ 0, to a relative error of 2e-7. NaN stays NaN.
// It is exactly 1 at 0, or softmax's rescaling would compound the error. It is exactly 0 under
// 2^-99.5, which keeps subnormals, slow on some processors, out of the products that follow.
// Several vectors go through each step together, since one alone is a long chain of dependences.
template <int N>
TW_INLINE void exp_nonpositive(Vec (&x)[N]) {
  constexpr float kLog2e = 1.44269504F;
  // Adding this rounds to an integer, and leaves in the low bits an exponent that is zero at the
  // floor. The series makes up the rest of the exponent's bias.
  constexpr float kFloor = -100, kRounder = 0x1.8p23F - kFloor, kRestOfBias = 0x1p27F;
  // Minimax for 2^f on [-1/2, 1/2], from the highest power down.
  constexpr float kSeries[] = {1.32647273e-3F, 9.67151277e-3F, 5.55073374e-2F,
                               2.40222421e-1F, 6.93146978e-1F, 1.0F};
  // If it sees a constant, GCC compares and blends, in place of one instruction.
  const Vec floor = in_register(splat(kFloor));
  Vec whole[N], series[N];
  unroll<N>([&](auto i) TW_INLINE_LAMBDA {
    x[i] = maximum(floor, x[i] * kLog2e);
    const Vec rounded = x[i] + kRounder;
    whole[i] = as_floats(as_bits(rounded) << 23);
    x[i] -= rounded - kRounder;
    series[i] = splat(kSeries[0] * kRestOfBias);
  });
  unroll<5>([&](auto term) TW_INLINE_LAMBDA {
    unroll<N>([&](auto i) TW_INLINE_LAMBDA {
      series[i] = series[i] * x[i] + kSeries[term + 1] * kRestOfBias;
    });
  });
  unroll<N>([&](auto i) TW_INLINE_LAMBDA { x[i] = series[i] * whole[i]; });
}

TW_INLINE Vec exp_nonpositive(Vec x) {
  Vec one[] = {x};
  exp_nonpositive(one);
  return one[0];
}

// Each lane rounded to nearest even bf16, in the lane's low half.
TW_INLINE Bits round_to_bf16(Vec x) {
  const Bits bits = as_bits(x), high = bits >> 16;
  const Bits rounded = (bits + 0x7fffU + (high & 1U)) >> 16;
  return x <= kInfinity ? rounded : high | 0x40U;
}

// Reads consecutive elements of a tensor.
template <DType T>
TW_INLINE Vec load_elements(const std::byte* from) {
  if constexpr (T == DType::kF32) {
    return read_unaligned<Vec>(from);
  } else if constexpr (T == DType::kF16) {
    return from_f16(read_unaligned<Halves>(from));
  } else {
    static_assert(T == DType::kBf16);
    return as_floats(zero_extend(read_unaligned<Halves>(from)) << 16);
  }
}

template <DType T>
TW_INLINE void store_elements(std::byte* to, Vec x) {
  if constexpr (T == DType::kF32) {
    write_unaligned(to, x);
  } else if constexpr (T == DType::kF16) {
    write_unaligned(to, to_f16(x));
  } else {
    static_assert(T == DType::kBf16);
    write_unaligned(to, truncate(round_to_bf16(x)));
  }
}

using HalfBits = std::uint16_t __attribute__((vector_size(sizeof(Halves))));

// One element. The vector unit converts fp16 several times faster than integer code does.
template <DType T>
TW_INLINE float load_element(const std::byte* from) {
  if constexpr (T == DType::kF16) {
    return from_f16(__builtin_bit_cast(Halves, HalfBits{read_unaligned<std::uint16_t>(from)}))[0];
  } else {
    return read_element(T, from);
  }
}

template <DType T>
TW_INLINE void store_element(std::byte* to, float x) {
  if constexpr (T == DType::kF16) {
    write_unaligned(to, __builtin_bit_cast(HalfBits, to_f16(Vec{x}))[0]);
  } else {
    write_element(T, to, x);
  }
}

// Calls body(dtype) with a float type as a constant.
template <class Body>
TW_INLINE void with_dtype(DType dtype, const Body& body) {
  if (dtype == DType::kF16) return body(std::integral_constant<DType, DType::kF16>{});
  if (dtype == DType::kBf16) return body(std::integral_constant<DType, DType::kBf16>{});
  body(std::integral_constant<DType, DType::kF32>{});
}

}  // namespace tw::cpu::TW_ISA
