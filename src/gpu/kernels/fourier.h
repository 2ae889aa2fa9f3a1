// The FFT of a tile in LDS, in place and in radix 4. The spectrum is left in digit-reversed order,
// which a pointwise product does not mind, and the inverse undoes the stages in reverse.
#pragma once

#include "gpu/kernels/boxes.h"

namespace tw::gpu {

TW_INLINE Pair times_i(Pair a) { return {-a.y, a.x}; }
TW_INLINE Pair times(Pair a, Pair b) { return a * b.x + times_i(a) * b.y; }
TW_INLINE Pair times_conjugate(Pair a, Pair b) { return a * b.x - times_i(a) * b.y; }

// exp(i · angle) for angles up to a right angle, by its series. The GPUs' own sines are too coarse.
TW_INLINE Pair unit_at(float angle) {
  constexpr int kTerms = 7;
  Pair terms[kTerms] = {Pair{1, 1}};  // Of the cosine, and of the sine over the angle.
  TW_UNROLL for (int k = 1; k < kTerms; ++k) {
    const auto n = static_cast<float>(2 * k);
    terms[k] = -terms[k - 1] / Pair{n * (n - 1), n * (n + 1)};
  }
  Pair sum = terms[kTerms - 1];
  TW_UNROLL for (int k = kTerms - 2; k >= 0; --k) sum = sum * (angle * angle) + terms[k];
  return {sum.x, sum.y * angle};
}

class Fourier {
 public:
  static constexpr bool kComplex = true;

  TW_INLINE static void forward(const TileArguments& a) {
    for_each_axis(a, [](int pairs, int low, int bits) {
      for (; bits >= 2; bits -= 2) radix_4<false>(pairs, low, bits);
      if (bits == 1) radix_2(pairs, low);
    });
  }

  TW_INLINE static void inverse(const TileArguments& a) {
    for_each_axis(a, [](int pairs, int low, int bits) {
      if (bits % 2 == 1) radix_2(pairs, low);
      for (int done = bits % 2 + 2; done <= bits; done += 2) radix_4<true>(pairs, low, done);
    });
  }

  TW_INLINE static float scale(const TileArguments& a) { return 1 / static_cast<float>(a.points); }

 private:
  // An axis is `bits` bits of a place in the tile, from bit `low` up.
  TW_INLINE static void for_each_axis(const TileArguments& a, const auto& transform) {
    int low = a.seating.lane_bits();
    const int pairs = a.points << low;
    _Pragma("nounroll") for (int axis = kBoxAxes - 1; axis >= 0; --axis) {
      const int bits = __builtin_ctz(a.sides[axis].value);
      transform(pairs, low, bits);
      low += bits;
    }
  }

  // The first place of the nth group of `radix` places that lie `gap` apart.
  TW_INLINE static int first_of_group(int nth, int radix, int gap) {
    return (nth & -gap) * radix + (nth & (gap - 1));
  }

  TW_INLINE static void radix_2(int pairs, int low) {
    for (int nth = static_cast<int>(thread_index()); nth < pairs / 2; nth += kThreads) {
      const int gap = 1 << low, first = first_of_group(nth, 2, gap);
      const Pair a = read_tile(first), b = read_tile(first + gap);
      write_tile(first, a + b);
      write_tile(first + gap, a - b);
    }
    barrier();
  }

  // Splits each transform of 2^bits points into four, or joins them.
  template <bool Inverse>
  TW_INLINE static void radix_4(int pairs, int low, int bits) {
    const int gap = 1 << (low + bits - 2);
    const float turn = __builtin_ldexpf(6.28318531F, -bits);
    for (int nth = static_cast<int>(thread_index()); nth < pairs / 4; nth += kThreads) {
      const int first = first_of_group(nth, 4, gap);
      const Pair once = unit_at(turn * static_cast<float>((nth & (gap - 1)) >> low));
      const Pair twice = times(once, once), twiddles[] = {once, twice, times(twice, once)};
      Pair x[4];
      TW_UNROLL for (int i = 0; i < 4; ++i) x[i] = read_tile(first + i * gap);
      if constexpr (Inverse) {
        TW_UNROLL for (int i = 1; i < 4; ++i) x[i] = times(x[i], twiddles[i - 1]);
      }
      const Pair even = x[0] + x[2], odd = x[1] + x[3], across = x[0] - x[2];
      const Pair turned = times_i(Inverse ? x[1] - x[3] : x[3] - x[1]);
      Pair y[] = {even + odd, across + turned, even - odd, across - turned};
      if constexpr (!Inverse) {
        TW_UNROLL for (int i = 1; i < 4; ++i) y[i] = times_conjugate(y[i], twiddles[i - 1]);
      }
      TW_UNROLL for (int i = 0; i < 4; ++i) write_tile(first + i * gap, y[i]);
    }
    barrier();
  }
};

}  // namespace tw::gpu
