// The conv kernels' arguments, for a nest whose output is the unknown.
#include <algorithm>
#include <bit>

#include "gpu/correlation_strides.h"
#include "gpu/plans.h"
#include "gpu/tiled_product.h"

namespace tw::gpu {
namespace {

// Whether 32 bits can tell every input from the padding on both sides of it.
bool has_short_coordinates(const SlidingAxis& axis) {
  return max(axis.inputs + max(-axis.first_input, 0), max(axis.first_input, 0) + axis.range()) <=
         INT32_MAX;
}

// The number of taps in a step that takes the fewest steps. Each tap keeps a chunk or more.
Index taps_in_step(const Correlation& nest) {
  const auto steps = [&](Index taps) {
    return ceil_div(nest.channels.size, step_terms(nest.dtype) / taps) *
           ceil_div(nest.axes[3].taps.size, taps);
  };
  // Shorter runs of channels use less of each cache line, so they must save a fair share.
  Index best = 1;
  for (Index taps = 2; taps <= kStepChunks; taps *= 2) {
    if (volume(steps(taps)) < 0.8 * volume(steps(best))) best = taps;
  }
  return best;
}

// Each `pack` taps count as one.
WindowAxis window_axis(const SlidingAxis& given, Index pack) {
  const Index taps = ceil_div(given.taps.size, pack);
  const Index dilation = taps > 1 ? pack * given.dilation : 0;
  return {.outputs = divisor(given.outputs.size),
          .taps = divisor(taps),
          .inputs = given.inputs,
          .stride = given.stride,
          .dilation = dilation,
          .reach = (taps - 1) * dilation,
          .pad = -given.first_input,
          .input_stride = given.input_stride,
          .weight_stride = pack * given.taps.step.weight,
          .addend_stride = given.outputs.step.addend,
          .output_stride = given.outputs.step.output};
}

// Fills in what the offsets gain as each axis moves on a tap and those inside it start again.
void set_carries(ConvArguments& a) {
  OperandOffsets back;
  for (int i = 2; i >= 0; --i) {
    WindowAxis& axis = a.axes[i];
    const Address input_step = static_cast<Address>(axis.dilation) * axis.input_stride;
    const Address moves = axis.taps.value - 1;
    axis.carry = {axis.weight_stride - back.left, input_step - back.right};
    back.add({moves * axis.weight_stride, moves * input_step});
  }
  const Address channels = Address{1} << a.pack.channel_bits;
  a.channel_carry = {channels * a.left.column_stride - back.left,
                     channels * a.right.column_stride - back.right};
}

ConvArguments arguments(const Correlation& nest) {
  const Offsets &origin = nest.origin, &filter = nest.filters.step, &channel = nest.channels.step;
  const SlidingAxis &images = nest.axes[0], &last = nest.axes[3];
  const Index pack = taps_in_step(nest), step_channels = step_terms(nest.dtype) / pack;
  ConvArguments a;
  a.rows = nest.groups.size == 0 ? 0 : nest.filters.size;
  a.columns = nest.pixels();
  a.terms = nest.channels.size;
  a.left = matrix(origin.weight, filter.weight, channel.weight);
  a.right = matrix(origin.input + images.first_input * images.input_stride,
                   images.stride * images.input_stride, channel.input);
  a.bias = matrix(origin.bias, filter.bias, 0);
  a.addend = matrix(origin.addend, filter.addend, images.outputs.step.addend);
  a.output = matrix(origin.output, filter.output, images.outputs.step.output);
  a.activation = nest.activation;
  a.addend_in_chunks = lies_in_chunks(nest, &Offsets::addend, nest.filters);
  a.output_in_chunks = lies_in_chunks(nest, &Offsets::output, nest.filters);
  a.steps = ceil_div(a.terms, step_channels);
  for (int i = 0; i < 3; ++i) {
    a.axes[i] = window_axis(nest.axes[i + 1], i == 2 ? pack : 1);
    a.steps *= a.axes[i].taps.value;
  }
  a.pack = {.channel_bits = std::countr_zero(static_cast<std::uint64_t>(step_channels)),
            .dilation = last.dilation,
            .reach = (last.taps.size - 1) * last.dilation,
            .weight_stride = last.taps.step.weight,
            .full_below = a.axes[2].reach + (last.taps.size % pack == 0 ? 1 : 0)};
  set_carries(a);
  return a;
}

}  // namespace

std::vector<Configuration> output_plans(const Correlation& part, const Slots& slots,
                                        const Device& device, const Allowance& allowance) {
  const double weights = volume(part.phase_count(), part.groups.size, part.filters.size,
                                part.channels.size, part.taps());
  TiledProduct any{.op = ConvProblem::kOp,
                   .dtype = part.dtype,
                   .arguments = arguments(part),
                   .left_slot = slots.weight,
                   .right_slot = slots.input,
                   .bias_slot = slots.bias,
                   .addend_slot = slots.addend,
                   .output_slot = slots.output,
                   .operand_bytes = volume(size_of(part.dtype)) * (input_elements(part) + weights),
                   .narrow_columns = 256};
  std::vector<BatchAxis> batch;
  for (const auto& [size, step] : {part.groups, part.phases[0], part.phases[1], part.phases[2]}) {
    batch.push_back({divisor(size), step.weight, step.input, step.bias, step.addend, step.output});
  }
  any.set_batch(batch);

  TiledProduct best = any;
  if (lies_in_chunks(part, &Offsets::input, part.channels) &&
      std::all_of(part.axes + 1, part.axes + kSlidingAxes, has_short_coordinates)) {
    best.right = Fetch::along_terms;
    if (lies_in_chunks(part, &Offsets::weight, part.filters)) best.left = Fetch::along_rows;
    if (lies_in_chunks(part, &Offsets::weight, part.channels)) best.left = Fetch::along_terms;
  }
  return tiled_plans(best, any, device, allowance);
}

}  // namespace tw::gpu
