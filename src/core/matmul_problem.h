// Batched matrix products: output = a · b + bias.
#pragma once

#include <optional>
#include <string>

#include "core/direction.h"
#include "core/tensor.h"

namespace tw {

class FieldReader;

// Validation broadcasts a and b to the output's batch axes, and the bias to N.
struct MatmulProblem {
  static constexpr std::string_view kOp = "matmul";
  enum Slot { kA, kB, kBias, kOutput };

  Tensor a;                    // [batch..., M, K]
  Tensor b;                    // [batch..., K, N]
  std::optional<Tensor> bias;  // [N]
  Tensor output;               // [batch..., M, N]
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
  Index k() const { return a.sizes.back(); }
};

}  // namespace tw
