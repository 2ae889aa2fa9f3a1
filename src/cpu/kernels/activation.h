// The activations of the fused epilogue. NaN stays NaN in each.
#pragma once

#include "core/activation.h"
#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

// Φ(−|x|), to an absolute error of 1e-7: formula 26.2.17 of Abramowitz and Stegun.
TW_INLINE Vec normal_tail(Vec x) {
  constexpr float kDensityAtZero = 0.398942280F;
  constexpr float kSeries[] = {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F,
                               0.319381530F};
  const Vec t = 1 / (1 + 0.2316419F * absolute(x));
  Vec series = {};
  unroll<5>([&](auto i) TW_INLINE_LAMBDA { series = (series + kSeries[i] * kDensityAtZero) * t; });
  return series * exp_nonpositive(-0.5F * x * x);
}

TW_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp_nonpositive(-absolute(x));
  return (x < 0 ? small : splat(1)) / (1 + small);
}

TW_INLINE Vec activate(Activation activation, Vec x) {
  if (activation == Activation::kRelu) return x < 0 ? Vec{} : x;
  if (activation == Activation::kSilu) return x * sigmoid(x);
  if (activation == Activation::kNone) return x;
  const Vec tail = normal_tail(x);
  return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace tw::cpu::TW_ISA
