#include "gpu/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "gpu/grid.h"
#include "gpu/plans.h"

namespace tw::gpu {

namespace {

// Unsigned, since an offset far into the padding may wrap.
Address input_offset(const auto& axis, Index inputs) {
  return static_cast<Address>(inputs) * axis.input_stride;
}

}  // namespace

Cut cut(const Loop& loop, Index block, Index gap) {
  gap = clamp(loop.size, 1, gap);
  return {loop, block, gap, divisor(gap), divisor(ceil_div(ceil_div(loop.size, gap), block))};
}

TiledAxis in_plain_blocks(const SlidingAxis& axis, Index outputs, Index taps) {
  // A block of one index is evenly spaced whatever the other block is.
  const bool both = min(outputs, axis.outputs.size) > 1 && min(taps, axis.taps.size) > 1;
  const Index common = std::gcd(axis.stride, axis.dilation);
  TiledAxis cuts{.outputs = cut(axis.outputs, outputs, both ? axis.dilation / common : 1),
                 .taps = cut(axis.taps, taps, both ? axis.stride / common : 1),
                 .inputs = axis.inputs,
                 .input_stride = axis.input_stride,
                 .stride = axis.stride,
                 .dilation = axis.dilation,
                 .first_input = axis.first_input};
  cuts.outputs.step.input = static_cast<Index>(input_offset(axis, axis.stride));
  cuts.taps.step.input = static_cast<Index>(input_offset(axis, axis.dilation));
  if (min(outputs, residue_size(cuts.outputs)) > 1) {
    cuts.input_gap = cuts.outputs.gap * axis.stride;
  } else if (min(taps, residue_size(cuts.taps)) > 1) {
    cuts.input_gap = cuts.taps.gap * axis.dilation;
  }
  return cuts;
}

TiledNest tiled(const Correlation& nest) {
  TiledNest cuts;
  cuts.dtype = nest.dtype;
  cuts.activation = nest.activation;
  for (int i = 0; i < 3; ++i) cuts.phases[i] = cut(nest.phases[i]);
  cuts.groups = cut(nest.groups);
  cuts.filters = cut(nest.filters);
  cuts.channels = cut(nest.channels);
  for (int i = 0; i < kSlidingAxes; ++i) cuts.axes[i] = in_plain_blocks(nest.axes[i], 1, 1);
  return cuts;
}

void bind(TiledNest& nest, const Offsets& origin, const Slots& slots, const Buffers& buffers) {
  nest.input = address(buffer_at(buffers, slots.input, origin.input));
  for (const TiledAxis& axis : nest.axes) nest.input += input_offset(axis, axis.first_input);
  nest.weight = address(buffer_at(buffers, slots.weight, origin.weight));
  nest.output = address(buffer_at(buffers, slots.output, origin.output));
  nest.bias = address(buffer_at(buffers, slots.bias, origin.bias));
  nest.addend = address(buffer_at(buffers, slots.addend, origin.addend));
}

double tensor_bytes(const Correlation& nest) {
  double inputs = volume(nest.channels.size);
  for (const SlidingAxis& axis : nest.axes) inputs *= volume(min(axis.inputs, axis.range()));
  const double each_filter = volume(nest.pixels()) + volume(nest.channels.size, nest.taps());
  return volume(nest.groups.size, size_of(nest.dtype)) *
         (inputs + volume(nest.filters.size, nest.phase_count()) * each_filter);
}

// It takes a few instructions to check an address, and a cycle for each line that a wave touches.
double access_instructions(double spacing) {
  constexpr double kAddressing = 6, kWaveLanes = 32;
  return kAddressing + kWaveLanes * std::min(std::abs(spacing) / kLineBytes, 1.0);
}

std::optional<Configuration> plan_parts(std::string name, const Lowering& lowering,
                                        const Device& device, const Allowance& allowance,
                                        const PartPlanner& planner) {
  const auto general_plans = lowering.sums_weights ? weight_plans : output_plans;
  std::vector<Configuration> steps;
  for (const Correlation& part : lowering.parts) {
    std::optional<Configuration> step =
        part.empty() ? fastest(general_plans(part, lowering.slots, device, allowance))
                     : planner(part);
    if (!step) return std::nullopt;
    steps.push_back(std::move(*step));
  }
  if (lowering.bias_gradient) {
    steps.push_back(fastest(bias_gradient_plans(lowering, device, allowance)));
  }
  return chained(std::move(name), std::move(steps));
}

}  // namespace tw::gpu
