// Convolution and matmul as plain float64 loops, one output at a time.
#pragma once

#include "core/problem.h"

namespace tw::reference {

// The element at `offset` elements from the tensor's origin.
inline double element(const Tensor& tensor, const std::byte* data, Index offset) {
  return read_number(tensor.dtype, data + offset * size_of(tensor.dtype));
}

// An element of the tensor in the problem's result_slot().
double conv(const ConvProblem& p, const Buffers& data, const Sizes& index);
double bias_gradient(const ConvProblem& p, const Buffers& data, const Sizes& index);
double matmul(const MatmulProblem& p, const Buffers& data, const Sizes& output_index);

}  // namespace tw::reference
