// Turns a family's method for one nest into a configuration for a whole convolution.
#pragma once

#include <functional>
#include <string_view>

#include "core/lowering.h"
#include "cpu/blocking.h"

namespace tw::cpu {

// The general method, which takes any nest, even an empty one.
Method implicit_gemm_method(const Correlation& nest, bool sums_weights, const Device& device);

// `method_for` is given each part that has something to multiply.
Configuration configure_conv(std::string_view name, DType precision, const Lowering& lowering,
                             const Device& device, const Allowance& allowance,
                             const std::function<Method(const Correlation&)>& method_for);

}  // namespace tw::cpu
