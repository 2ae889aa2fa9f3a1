// What the kernels for scaled products take. See arguments.h.
#pragma once

#include "core/quantizer.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

constexpr int kScaledTile = 128, kGatheredTile = 64;
constexpr int kScaledStepTerms = 64;  // But for the gathering kernel.

// What goes with an operand's Matrix. The data of its scales may be null.
struct ScaledOperand {
  DType dtype = DType::kF32, scale_dtype = DType::kF32;
  Matrix scales;
  Address tensor_scale = 0;
  Divisor block_rows, block_terms;
  int chunk_bits = 0;    // A chunk holds 2^chunk_bits terms.
  bool folds = false;    // Whether its blocks' scales multiply the terms, and not their sums.
  bool foreign = false;  // Whether it is OCP's form, for an instruction that takes FNUZ.
};

struct ScaledArguments : ProductArguments {
  ScaledOperand operands[2];  // Left and right.
  Divisor segment_steps;      // These are summed apart, and then scaled.
  DType bias_dtype = DType::kF32, output_dtype = DType::kF32;
  Address output_scale = 0, amax = 0;
};

}  // namespace tw::gpu
