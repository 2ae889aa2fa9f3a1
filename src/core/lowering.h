// Reduces a convolution, in any direction and transposed or not, to correlations.
#pragma once

#include <optional>
#include <vector>

#include "core/conv_problem.h"
#include "core/correlation.h"

namespace tw {

// Where each tensor of a correlation is in the problem's Buffers.
struct Slots {
  static constexpr int kAbsent = -1;
  int input = kAbsent, weight = kAbsent, output = kAbsent, bias = kAbsent, addend = kAbsent;
};

// Null if the slot is absent, or its tensor is empty.
inline std::byte* buffer_at(const Buffers& buffers, int slot, Index offset) {
  return slot == Slots::kAbsent || !buffers[slot] ? nullptr : buffers[slot] + offset;
}

// The addend may be the very memory of the result, so a solver reads each of its elements before it
// writes that result, and never after.
struct Lowering {
  explicit Lowering(const ConvProblem& conv);

  bool sums_weights;  // Whether the weight is the unknown. There is then one part.
  Slots slots;
  // To be run in order. A strided data gradient has a part for each kind of stride phase, so that
  // no inserted zero is multiplied. A first part with no channels fills any gaps between phases.
  std::vector<Correlation> parts;
  // What those phases were split from. Input j adds to output first_input + j · stride + t ·
  // dilation.
  std::optional<Correlation> scattered;

  // weight[f] = Σ output[o, f] + addend[f], for a weight gradient with a bias. It has one group.
  std::optional<Correlation> bias_gradient;
  Slots bias_slots;
};

// The same nest, with axes of one tap merged wherever they continue one another in every tensor.
Correlation flattened(Correlation nest);

// Turns taps that reach back from first_input into the same taps, last first, reaching forward.
void reverse_taps(SlidingAxis& axis, Offsets& origin);

// Merges `outer` into `inner` if stepping along it is the same as stepping on past inner's end.
bool merge(Loop& inner, const Loop& outer);

}  // namespace tw
