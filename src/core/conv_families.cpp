#include "core/conv_families.h"

#include <numeric>

#include "core/text.h"

namespace tw {

std::string why_not_direct(const ConvProblem& conv, Index few) {
  if (min(conv.group_inputs(), conv.group_outputs()) <= few) return {};
  return concat("a group has more than ", few, " input channels and more than ", few, " outputs");
}

// A stride deals the taps to phases, each of which is a filter of stride one.
std::string why_not_winograd(const ConvProblem& conv) {
  bool saves_multiplies = false;
  for (size_t axis = 0; axis < conv.windows.size(); ++axis) {
    const Window& window = conv.windows[axis];
    const Index taps = conv.weight.sizes[axis + 2];
    const Index phases = taps == 1 ? 1 : window.stride / std::gcd(window.stride, window.dilation);
    if (taps % phases != 0) return "the stride does not divide the filter";
    if (taps / phases > 3) return "the filter has more than 3 taps for each step of the stride";
    saves_multiplies |= taps > phases;
  }
  return saves_multiplies ? "" : "the windows do not overlap";
}

std::string why_not_fft(const ConvProblem& conv) {
  for (Index axis = 2; axis < conv.weight.rank(); ++axis) {
    if (conv.weight.sizes[axis] > 1) return {};
  }
  return "the filter has only one tap";
}

}  // namespace tw
