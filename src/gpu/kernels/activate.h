// The activations that end an epilogue, to fp32 accuracy with no device library.
#pragma once

#include "core/activation.h"
#include "gpu/kernels/platform.h"

namespace tw::gpu {

TW_INLINE float exponential(float x) { return exp2(x * 1.44269504F); }

TW_INLINE float relu(float x) { return x < 0 ? 0 : x; }  // Keeps NaN, as a maximum would not.
TW_INLINE float silu(float x) { return x * reciprocal(1 + exponential(-x)); }

// x · Φ(x). The tail Φ(-|x|) is exp(-x²/2) · t · P(t) with t = 1 / (1 + 0.3 |x|), where P is a
// minimax fit whose relative error is 1.3e-7 until the tail underflows.
TW_INLINE float gelu(float x) {
  constexpr float kFit[] = {0.0359331258F, -0.158281982F, 0.208217204F, -0.0554038621F,
                            0.12947464F,   0.0996358097F, 0.120798633F, 0.119626373F};
  const float t = reciprocal(__builtin_fmaf(0.3F, __builtin_fabsf(x), 1));
  float fit = kFit[0];
  TW_UNROLL for (int i = 1; i < 8; ++i) fit = __builtin_fmaf(fit, t, kFit[i]);
  const float tail = exponential(-0.5F * x * x) * t * fit;
  return x * (x < 0 ? tail : 1 - tail);
}

// Branches once for all the values.
template <int Count>
TW_INLINE void activate(Activation activation, float (&values)[Count]) {
  if (activation == Activation::kRelu) {
    TW_UNROLL for (float& value : values) value = relu(value);
  } else if (activation == Activation::kSilu) {
    TW_UNROLL for (float& value : values) value = silu(value);
  } else if (activation == Activation::kGelu) {
    TW_UNROLL for (float& value : values) value = gelu(value);
  }
}

TW_INLINE float activate(Activation activation, float value) {
  float values[] = {value};
  activate(activation, values);
  return values[0];
}

}  // namespace tw::gpu
