// A SwiGLU block:  pre1 = input · w1ᵀ + b1,  pre2 = input · w2ᵀ + b2,
//                  hidden = silu(pre1) * pre2,  output = hidden · w3ᵀ + b3.
#pragma once

#include <string>
#include <vector>

#include "core/product.h"
#include "core/tensor_slots.h"

namespace tw {

// The forward pass writes the pre-activations only if they are there. The backward pass reads them,
// writes `hidden` again, and gives each other gradient that is there.
struct SwigluProblem : TensorSlots {
  static constexpr std::string_view kOp = "swiglu";
  // clang-format off
  enum Slot {
    kInput, kW1, kB1, kW2, kB2, kW3, kB3, kPre1, kPre2, kHidden, kOutput,
    kOutputGradient, kPre1Gradient, kPre2Gradient, kInputGradient,
    kW1Gradient, kB1Gradient, kW2Gradient, kB2Gradient, kW3Gradient, kB3Gradient
  };
  static constexpr std::string_view kNames[] = {
    "input", "w1", "b1", "w2", "b2", "w3", "b3", "pre1", "pre2", "hidden", "output",
    "output_gradient", "pre1_gradient", "pre2_gradient", "input_gradient",
    "w1_gradient", "b1_gradient", "w2_gradient", "b2_gradient", "w3_gradient", "b3_gradient"
  };
  // clang-format on

  SwigluProblem() : TensorSlots(kNames) {}

  static SwigluProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

  DType dtype() const { return (*this)[kInput].dtype; }
  double flops() const;

  Index m() const { return (*this)[kInput].sizes[0]; }
  Index k() const { return (*this)[kInput].sizes[1]; }
  Index h() const { return (*this)[kW1].sizes[0]; }
  Index n() const { return (*this)[kW3].sizes[0]; }

  // To be run in order. The first has the gate.
  std::vector<Product> products() const;

 private:
  Roles roles(DType dtype, Index m, Index k, Index h, Index n) const;
};

}  // namespace tw
