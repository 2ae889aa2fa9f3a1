#pragma once

#include <string_view>

namespace tw {

// Applied to a result after its bias and residual. GELU is the exact one, x · Φ(x).
enum class Activation { kNone, kRelu, kSilu, kGelu };

constexpr std::string_view kActivationNames[] = {"none", "relu", "silu", "gelu"};

}  // namespace tw
