// Batched matrix products: output = a · b + bias.
#pragma once

#include <optional>
#include <string>

#include "core/direction.h"
#include "core/scaling.h"

namespace tw {

class FieldReader;

// Validation broadcasts a and b to the output's batch axes, and the bias to N.
//
// The product is *scaled* if a or b is narrow. Then each tensor has a type of its own, E2M1 is
// packed along K, and all the matrices of a batch share the scales. ScaledProduct defines it.
struct MatmulProblem {
  static constexpr std::string_view kOp = "matmul";
  // clang-format off
  enum Slot {
    kA, kB, kBias, kOutput, kScaleA, kScaleB, kTensorScaleA, kTensorScaleB, kOutputScale, kAmax
  };
  // clang-format on

  Tensor a;                    // [batch..., M, K]
  Tensor b;                    // [batch..., K, N]
  std::optional<Tensor> bias;  // [N]
  Tensor output;               // [batch..., M, N]
  Scaling a_scaling, b_scaling;
  std::optional<Tensor> output_scale, amax;
  Direction direction = Direction::kForward;

  static MatmulProblem parse(FieldReader& fields);
  std::string text() const;

  Sizes output_sizes() const;
  void validate();

  DType dtype() const { return a.dtype; }
  Operands operands() const;
  double flops() const;

  Index m() const { return a.sizes[a.rank() - 2]; }
  Index n() const { return b.sizes.back(); }
  Index k() const;

  bool is_scaled() const { return is_narrow(a.dtype) || is_narrow(b.dtype); }
  Index matrices() const { return output.elements() / max(m() * n(), 1); }
  // One of the batch, with a on the left.
  ScaledProduct scaled_product(const Buffers& buffers, Index matrix = 0) const;

 private:
  void validate_types();
};

}  // namespace tw
