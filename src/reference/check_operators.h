// The float64 references of SwiGLU, the indexing operators and 2:4 sparsity.
#pragma once

#include "reference/check.h"

namespace tw::reference {

void compare_to(const SwigluProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const IndexingProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const SparsifyProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const SparseLinearProblem& p, const Buffers& data, double share,
                Comparison& result);

// A problem's vectors and matrices. One that it lacks reads as zeros.
class Values {
 public:
  Values(const TensorSlots& p, const Buffers& data) : p_(p), data_(data) {}

  double operator()(int slot, Index i, Index j = 0) const {
    return p_.has(slot) ? read_number(p_[slot].dtype, at(slot, i, j)) : 0;
  }
  std::uint32_t word(int slot, Index i, Index j) const {
    return read_unaligned<std::uint32_t>(at(slot, i, j));
  }

 private:
  const std::byte* at(int slot, Index i, Index j) const {
    const Tensor& t = p_[slot];
    return data_[slot] + i * t.byte_stride(0) + j * t.byte_stride(t.rank() - 1);
  }

  const TensorSlots& p_;
  const Buffers& data_;
};

}  // namespace tw::reference
