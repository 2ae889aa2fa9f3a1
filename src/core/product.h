// A batch of matrix products in its simplest form, which matmul and 1×1 convolution both reduce to.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/gate.h"
#include "core/lowering.h"
#include "core/matmul_problem.h"

namespace tw {

// One axis of output[batch, m, n] = activation(Σₖ a[batch, m, k] · b[batch, k, n] + bias + addend),
// with each tensor's stride along it, in elements.
struct ProductAxis {
  Index size = 1;
  Index a = 0, b = 0, bias = 0, output = 0, addend = 0;
};

struct StridedSlot {
  int slot = Slots::kAbsent;
  Index stride = 0;
};

// The product's output is then the gate's result, and its other matrices have the output's strides.
struct ProductGate {
  GateStep step = GateStep::kNone;
  int second_b_slot = Slots::kAbsent;  // It has b's strides, and gives the second pre-activation.
  std::array<StridedSlot, 2> biases{};
  std::array<int, 2> pre_slots = {Slots::kAbsent, Slots::kAbsent};
  std::array<int, 2> gradient_slots = {Slots::kAbsent, Slots::kAbsent};
};

struct Product {
  DType dtype = DType::kF32;
  Activation activation = Activation::kNone;
  ProductAxis m, n, k;
  std::vector<ProductAxis> batch;
  ProductAxis origin;  // Its strides are the offsets of the first elements.
  // In the problem's Buffers: see buffer_at().
  int a_slot = 0, b_slot = 1, bias_slot = 2, output_slot = 3, addend_slot = Slots::kAbsent;
  // A product that has either of these has no batch, and cannot be transposed.
  ProductGate gate{};
  StridedSlot row_sums{};  // Receives Σₖ a[m, k].

  bool has_gate() const { return gate.step != GateStep::kNone; }
  bool has_row_sums() const { return row_sums.slot != Slots::kAbsent; }

  // Batch axes that only extend the rows, the columns or one another are merged into them.
  static Product of(const MatmulProblem& matmul);
  // For a part whose output is the unknown, of a convolution that why_not_a_product() accepts.
  static Product of(const Correlation& nest, const Slots& slots);

  // The same result as outputᵀ = bᵀ aᵀ.
  Product transposed() const;
  Index count() const;  // Of matrices.
};

// Why some part's windows are not the rows of a matrix; empty if they all are.
std::string why_not_a_product(const Lowering& lowering);

}  // namespace tw
