// Pruning a matrix to 2:4, and the product with one. core/sparsity.h has the packed form.
#pragma once

#include <string>

#include "core/sparsity.h"
#include "core/tensor_slots.h"

namespace tw {

// The mask has a word for each tile. It is written, unless it is given.
struct SparsifyProblem : TensorSlots {
  static constexpr std::string_view kOp = "sparsify24";
  enum Slot { kInput, kMask, kValues, kPositions, kValuesT, kPositionsT, kDense };
  static constexpr std::string_view kNames[] = {"input",    "mask",        "values", "positions",
                                                "values_t", "positions_t", "dense"};
  static constexpr std::string_view kAlgorithms[] = {"largest_values_greedy",
                                                     "largest_abs_values_greedy",
                                                     "causal1122",
                                                     "largest_notranspose",
                                                     "largest_abs_notranspose",
                                                     "given_mask",
                                                     "unpack"};

  Pruning how = Pruning::kLargestGreedy;

  SparsifyProblem() : TensorSlots(kNames) {}

  static SparsifyProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

  const Tensor& matrix() const { return (*this)[how == Pruning::kUnpack ? kDense : kInput]; }
  DType dtype() const { return matrix().dtype; }
  double flops() const { return static_cast<double>(matrix().elements()); }
  SparsifyCall call(const Buffers& buffers) const;

 private:
  Roles roles(DType dtype, Index rows, Index columns) const;
};

// output = input · weightᵀ + bias, where the weight is packed.
struct SparseLinearProblem : TensorSlots {
  static constexpr std::string_view kOp = "sparse_linear";
  enum Slot { kInput, kValues, kPositions, kBias, kOutput };
  static constexpr std::string_view kNames[] = {"input", "values", "positions", "bias", "output"};

  SparseLinearProblem() : TensorSlots(kNames) {}

  static SparseLinearProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

  DType dtype() const { return (*this)[kInput].dtype; }
  double flops() const;  // Of the dense product.

  Index m() const { return (*this)[kInput].sizes[0]; }
  Index k() const { return (*this)[kInput].sizes[1]; }
  Index n() const { return (*this)[kValues].sizes[0]; }

  Destination matrix(Slot slot, const Buffers& buffers) const;  // The bias is one row.
  Packed weight(const Buffers& buffers) const {
    return {matrix(kValues, buffers), matrix(kPositions, buffers)};
  }

 private:
  static Roles roles(DType dtype, Index m, Index n, Index k);
};

}  // namespace tw
