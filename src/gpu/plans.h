// What the GPU's solvers are built from. A plan is a Configuration. Its `run` takes device
// addresses by slot, so a solver may fill its own Buffers with places in its workspace.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/lowering.h"
#include "core/offer.h"
#include "core/product.h"
#include "gpu/device.h"

namespace tw::gpu {

// The type of a product's output and addend, whose strides count elements of it. The bias always
// has the operands' type.
enum class Result { kLikeOperands, kF32 };

// Each of these gives one plan for each tile and split that the allowance leaves room for. One of
// them needs no workspace. Slots that are Slots::kAbsent, or hold null, are left out of the sum.
std::vector<Configuration> matmul_plans(Product product, const Device& device,
                                        const Allowance& allowance,
                                        Result result = Result::kLikeOperands);
std::vector<Configuration> scaled_plans(const MatmulProblem& matmul, const Device& device,
                                        const Allowance& allowance);
// For a nest whose output is the unknown, even one with no channels.
std::vector<Configuration> output_plans(const Correlation& part, const Slots& slots,
                                        const Device& device, const Allowance& allowance);
std::vector<Configuration> weight_plans(const Correlation& part, const Slots& slots,
                                        const Device& device, const Allowance& allowance);
// For a lowering that has a bias gradient.
std::vector<Configuration> bias_gradient_plans(const Lowering& lowering, const Device& device,
                                               const Allowance& allowance);

// Zeroes the f32 in this slot, for a later launch to raise.
Configuration clear_amax(const Device& device, int slot);

inline Configuration fastest(std::vector<Configuration> plans) {
  return std::move(*std::ranges::min_element(plans, {}, &Configuration::seconds));
}

}  // namespace tw::gpu
