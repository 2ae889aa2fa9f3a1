#pragma once

#include <string_view>

namespace tw {

// Convolution has two gradients, which are separate problems; other operations have one backward.
enum class Direction { kForward, kDataGradient, kWeightGradient, kBackward };

constexpr std::string_view name(Direction direction) {
  constexpr std::string_view kNames[] = {"forward", "data_gradient", "weight_gradient", "backward"};
  return kNames[static_cast<int>(direction)];
}

}  // namespace tw
