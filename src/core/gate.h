// SwiGLU's gate, as both kinds of kernel apply it. `Floats` is one float or a vector of them.
#pragma once

#include "core/index.h"

namespace tw {

// What a product's epilogue does with its sums.
enum class GateStep {
  kNone,
  kApply,          // They are both pre-activations.
  kDifferentiate,  // They are the gradient of the gate's result.
};

// `open` is the sigmoid of pre1.
template <class Floats>
struct Gate {
  Floats pre1, pre2, open;

  TW_INLINE Floats silu() const { return pre1 * open; }
  TW_INLINE Floats hidden() const { return silu() * pre2; }
  TW_INLINE Floats pre1_gradient(Floats arriving) const {
    return arriving * pre2 * (open + silu() * (1 - open));
  }
  TW_INLINE Floats pre2_gradient(Floats arriving) const { return arriving * silu(); }
};

}  // namespace tw
