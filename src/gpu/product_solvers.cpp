// The solvers that run on the product kernels: matmul, SwiGLU, and convolution as a plain or
// implicit product.
#include <algorithm>
#include <optional>
#include <utility>

#include "gpu/plans.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

using Plans = std::vector<Configuration>;

// The weight gradient as one product, if its pixels are evenly spaced in both operands.
std::optional<Product> summed_over_pixels(const Correlation& nest, const Slots& slots) {
  // As a forward pass, in which m is the pixels and only they leave the weight where it is.
  Product product = Product::of(nest, slots);
  const auto is_pixels = [](const ProductAxis& axis) { return axis.size != 1 && axis.b == 0; };
  if (is_pixels(product.n) || std::ranges::any_of(product.batch, is_pixels)) return std::nullopt;
  const auto exchange_roles = [](ProductAxis& axis) {
    axis = {
        .size = axis.size, .a = axis.output, .b = axis.a, .output = axis.b, .addend = axis.addend};
  };
  for (ProductAxis* axis : {&product.m, &product.n, &product.k, &product.origin})
    exchange_roles(*axis);
  std::ranges::for_each(product.batch, exchange_roles);
  std::swap(product.m, product.n);
  std::swap(product.n, product.k);
  product.a_slot = slots.output;
  product.b_slot = slots.input;
  product.output_slot = slots.weight;
  return product;
}

// The part that takes longest leads.
Offer offer_parts(const Lowering& lowering, const Device& device, const Allowance& allowance,
                  const auto& plans_of) {
  std::vector<Plans> parts;
  parts.reserve(lowering.parts.size() + 1);
  for (const Correlation& part : lowering.parts) parts.push_back(plans_of(part));
  const auto weight = [&](const Plans& plans) {
    return std::pair(!lowering.parts[&plans - parts.data()].empty(), plans[0].seconds);
  };
  const size_t longest = std::ranges::max_element(parts, {}, weight) - parts.begin();
  if (lowering.bias_gradient) parts.push_back(bias_gradient_plans(lowering, device, allowance));
  if (parts.size() == 1) return {std::move(parts[0])};

  return led_by(longest, parts);
}

}  // namespace

Offer tiled_matmul(const MatmulProblem& matmul, const Device& device, const Allowance& allowance) {
  if (matmul.is_scaled()) return {scaled_plans(matmul, device, allowance)};
  return {matmul_plans(Product::of(matmul), device, allowance)};
}

Offer fused_swiglu(const SwigluProblem& swiglu, const Device& device, const Allowance& allowance) {
  std::vector<Plans> steps;
  for (const Product& product : swiglu.products())
    steps.push_back(matmul_plans(product, device, allowance));
  return led_by(0, steps);
}

Offer gemm_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  const Lowering lowering(conv);
  if (auto reason = why_not_a_product(lowering); !reason.empty()) return Offer::refuse(reason);
  return offer_parts(lowering, device, allowance, [&](const Correlation& part) {
    if (!lowering.sums_weights)
      return matmul_plans(Product::of(part, lowering.slots), device, allowance);
    // The matmul kernels sum along one axis, and the weight gradient's along several.
    const std::optional<Product> product = summed_over_pixels(part, lowering.slots);
    return product ? matmul_plans(*product, device, allowance)
                   : weight_plans(part, lowering.slots, device, allowance);
  });
}

Offer implicit_gemm_conv(const ConvProblem& conv, const Device& device,
                         const Allowance& allowance) {
  const Lowering lowering(conv);
  return offer_parts(lowering, device, allowance, [&](const Correlation& part) {
    return (lowering.sums_weights ? weight_plans : output_plans)(part, lowering.slots, device,
                                                                 allowance);
  });
}

}  // namespace tw::gpu
