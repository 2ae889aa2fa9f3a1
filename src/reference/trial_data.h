// Memory for a problem's tensors, with random inputs and poisoned outputs.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/problem.h"

namespace tw::reference {

class TrialData {
 public:
  // Gaps between elements, and `margin` elements on each side of a tensor, hold NaN.
  TrialData(const Problem& problem, std::uint64_t seed, Index margin = 0);

  static double bytes_needed(const Problem& problem);

  const Buffers& buffers() const { return buffers_; }
  std::span<std::byte> storage(size_t slot) const { return {storage_[slot].get(), sizes_[slot]}; }

  void poison_outputs();
  // Whether no element of an output is NaN, and everything around them is still poison.
  bool outputs_exactly_written() const;

 private:
  Problem problem_;
  std::array<std::unique_ptr<std::byte[]>, kMaxOperands> storage_;
  std::array<size_t, kMaxOperands> sizes_{};
  Buffers buffers_{};
};

}  // namespace tw::reference
