// Memory for a problem's tensors, with random inputs and poisoned outputs.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "reference/trial_sequences.h"

namespace tw::reference {

// What an output that is updated holds before a trial, `offset` bytes from its origin.
float initial_value(Index offset);

class TrialData {
 public:
  // Gaps between elements, and `margin` elements on each side of a tensor, hold NaN. So do the
  // keys and values past a sequence's length.
  TrialData(const Problem& problem, std::uint64_t seed, Index margin = 0,
            Lengths lengths = Lengths::kEven);

  static double bytes_needed(const Problem& problem);

  const Buffers& buffers() const { return buffers_; }
  std::span<std::byte> storage(size_t slot) const { return {storage_[slot].get(), sizes_[slot]}; }

  void set_inputs(float value);  // Those of floating-point types.
  // Those that are updated get their initial values.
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
