// The two ways to multiply fp32 operands where TF32 is allowed. Each wraps another trait.
#pragma once

#include "gpu/kernels/elements.h"

namespace tw::gpu {

// For an instruction that ignores the low 13 bits. Cutting them off would shrink every product, and
// use up most of the error bound, so operands are first rounded to nearest.
template <class Trait>
struct RoundedTf32 : Trait {
  TW_INLINE static Word staged(Word word) {
    constexpr float kLargest = 0x1.ffcp127F;
    const auto x = as<float>(word);
    const float finite = __builtin_fminf(__builtin_fmaxf(x, -kLargest), kLargest);
    const Word rounded = (as<Word>(finite) + 0x1000) & 0xffffe000;
    // So little of x changes no finite value, but it brings back an infinity or a NaN.
    return as<Word>(__builtin_fmaf(x, 0x1p-64F, as<float>(rounded)));
  }
};

// x = high + low in bf16, and a · b = high · high + high · low + low · high. Both parts are cut off
// and not rounded, so neither overflows and both have x's sign. A low part may be zero, so an
// infinite high part meets it as the largest finite value. No product of parts can then be NaN, or
// infinite with the wrong sign, unless a · b is.
template <class Trait>
struct Bf16x3 : Trait {
  using Operand = Trait::Operand;
  using Sums = Trait::Sums;
  struct Parts {
    Operand high, finite_high, low;
  };
  using Left = Parts;
  using Right = Parts;
  static constexpr int kBlockChunks = 4;  // The instruction's sixteen terms.

  TW_INLINE static Word staged(Word word) {
    const float x = as<float>(word), high = as<float>(word & 0xffff0000);
    return pair_halves(as<Word>(x == high ? 0 : x - high), word, 1);
  }

  TW_INLINE static Parts left(const auto& read, int /*step*/) {
    constexpr unsigned kLaneChunks = sizeof(Operand) / 8;
    Parts parts;
    TW_UNROLL for (unsigned c = 0; c < kLaneChunks; ++c) {
      const Chunk chunk = read(Trait::position(), Trait::group() * kLaneChunks % kBlockChunks + c);
      TW_UNROLL for (unsigned i = 0; i < 2; ++i) {
        parts.low[2 * c + i] = pair_halves(chunk[2 * i], chunk[2 * i + 1], 0);
        parts.high[2 * c + i] = pair_halves(chunk[2 * i], chunk[2 * i + 1], 1);
        parts.finite_high[2 * c + i] = finite(parts.high[2 * c + i]);
      }
    }
    return parts;
  }
  TW_INLINE static Parts right(const auto& read, int step) { return left(read, step); }

  template <int Tiles>
  TW_INLINE static void multiply(Sums (&sums)[Tiles], const Parts& a, const Parts (&b)[Tiles]) {
    const auto add = [&](Operand left, Operand Parts::* right) {
      TW_UNROLL for (int j = 0; j < Tiles; ++j) {
        sums[j] = Trait::instruction(left, b[j].*right, sums[j]);
      }
    };
    add(a.low, &Parts::finite_high);
    add(a.finite_high, &Parts::low);
    add(a.high, &Parts::high);
  }

 private:
  // As integers, a signed minimum limits the positive values, and an unsigned one the negative.
  TW_INLINE static Word finite(Word pair) {
    using Signed = Vector<std::int16_t, 2>;
    using Unsigned = Vector<std::uint16_t, 2>;
    const Signed limited = __builtin_elementwise_min(as<Signed>(pair), Signed{0x7f7f, 0x7f7f});
    return as<Word>(__builtin_elementwise_min(as<Unsigned>(limited), Unsigned{0xff7f, 0xff7f}));
  }
};

}  // namespace tw::gpu
