// A batch of matrix products in its simplest form, which matmul and 1×1 convolution both reduce to.
#pragma once

#include <vector>

#include "core/conv_problem.h"
#include "core/matmul_problem.h"

namespace tw {

// One axis of output[batch, m, n] = Σₖ a[batch, m, k] · b[batch, k, n] + bias[batch, m, n], with
// each tensor's stride along it, in elements.
struct ProductAxis {
  Index size = 1;
  Index a = 0, b = 0, bias = 0, output = 0;
};

struct Product {
  DType dtype = DType::kF32;
  ProductAxis m, n, k;
  std::vector<ProductAxis> batch;
  int a_slot = 0, b_slot = 1, bias_slot = 2, output_slot = 3;  // In the problem's Buffers.

  // Batch axes that only extend the rows, the columns or one another are merged into them.
  static Product of(const MatmulProblem& matmul);
  // Needs a filter of one tap, and no padding.
  static Product of(const ConvProblem& conv);

  // The same result as outputᵀ = bᵀ aᵀ.
  Product transposed() const;
  Index count() const;  // Of matrices.
};

// Why the convolution is not a Product; empty if it is one.
std::string why_not_a_product(const ConvProblem& conv);

}  // namespace tw
