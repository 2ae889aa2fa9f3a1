// Each operation as plain float64 loops, one output (or one row of outputs) at a time.
#pragma once

#include <vector>

#include "core/problem.h"

namespace tw::reference {

// The element at `offset` elements from the tensor's origin.
inline double element(const Tensor& tensor, const std::byte* data, Index offset) {
  return read_element(tensor.dtype, data + offset * size_of(tensor.dtype));
}

// An element of the tensor in the problem's result_slot().
double conv(const ConvProblem& p, const Buffers& data, const Sizes& index);
double bias_gradient(const ConvProblem& p, const Buffers& data, const Sizes& index);
double matmul(const MatmulProblem& p, const Buffers& data, const Sizes& output_index);

struct AttentionRow {
  std::vector<double> output;
  double lse;
};
AttentionRow attention(const AttentionProblem& p, const Buffers& data, Index batch, Index query,
                       Index head);

}  // namespace tw::reference
