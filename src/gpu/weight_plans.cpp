// The weight-gradient kernels' arguments: above all, the box of pixels that makes a step.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <limits>

#include "gpu/correlation_strides.h"
#include "gpu/plans.h"
#include "gpu/tiled_product.h"

namespace tw::gpu {
namespace {

constexpr int kLastAxis = kPixelAxes - 1;
static_assert(kPixelAxes == kSlidingAxes);

using Axes = std::array<SlidingAxis, kPixelAxes>;

struct Box {
  Axes axes{};  // In the kernel's order.
  std::array<Index, kPixelAxes> sides{};
};

// The boxes along an axis that are full and whose windows meet no padding: the first, and how many.
std::pair<Index, Index> clear_boxes(const SlidingAxis& axis, Index side) {
  const Index room = axis.inputs - axis.first_input - (axis.taps.size - 1) * axis.dilation;
  const Index first = ceil_div(ceil_div(max(-axis.first_input, 0), axis.stride), side);
  const Index end = min(ceil_div(max(room, 0), axis.stride), axis.outputs.size) / side;
  return {min(first, end), max(end - first, 0)};
}

// In steps. One that is not clear is a little slower, and so is one of short runs of pixels.
double cost(const Box& box, bool pixels_adjacent) {
  double boxes = 1, clear = 1;
  for (int i = 0; i < kPixelAxes; ++i) {
    boxes *= volume(ceil_div(box.axes[i].outputs.size, box.sides[i]));
    clear *= volume(clear_boxes(box.axes[i], box.sides[i]).second);
  }
  return (1.1 * boxes - 0.1 * clear) * (pixels_adjacent ? 1 + 2 / volume(box.sides[kLastAxis]) : 1);
}

// The same axes, with this one last.
Axes ending_with(const Correlation& nest, int last) {
  Axes axes = std::to_array(nest.axes);
  std::rotate(axes.begin() + last, axes.begin() + last + 1, axes.end());
  return axes;
}

// No tensor has room for two such axes.
bool is_long(const SlidingAxis& axis) { return axis.outputs.size > INT32_MAX; }

// The one that is last in the kernel, unless another saves steps.
int innermost_axis(const Correlation& nest) {
  const auto* found = std::ranges::find_if(nest.axes, is_long);
  if (found != std::end(nest.axes)) return static_cast<int>(found - nest.axes);
  int axis = kLastAxis;
  while (axis > 0 && nest.axes[axis].outputs.size == 1) --axis;
  return axis;
}

// A thread's piece lies along the last axis. Unless pixels are adjacent in memory, any may be last.
Box cheapest_box(const Correlation& nest, Index piece_terms, bool pixels_adjacent) {
  const Index terms = step_terms(nest.dtype);
  const int innermost = innermost_axis(nest);
  const int outermost = pixels_adjacent || is_long(nest.axes[innermost]) ? innermost : 0;
  Box best;
  double least = std::numeric_limits<double>::infinity();
  for (int last = innermost; last >= outermost; --last) {
    Box box{.axes = ending_with(nest, last)};
    auto& [a, b, c, d] = box.sides;
    for (d = terms; d >= piece_terms; d /= 2) {
      for (c = terms / d; c >= 1; c /= 2) {
        for (b = terms / d / c; b >= 1; b /= 2) {
          a = terms / d / c / b;
          const double steps = cost(box, pixels_adjacent);
          if (steps < least) best = box;
          least = std::min(least, steps);
        }
      }
    }
  }
  return best;
}

void set_axes(WeightGradientArguments& a, const Box& box) {
  OperandOffsets back;
  int first_bit = 0;
  for (int i = kLastAxis; i >= 0; --i) {
    const SlidingAxis& given = box.axes[i];
    const Index side = box.sides[i], boxes = ceil_div(given.outputs.size, side);
    const auto [first_clear, clear] = clear_boxes(given, side);
    const OperandOffsets step{static_cast<Address>(side) * given.outputs.step.output,
                              static_cast<Address>(side) * given.stride * given.input_stride};
    a.axes[i] = {.boxes = divisor(boxes),
                 .taps = divisor(given.taps.size),
                 .stride = divisor(given.stride),
                 .first_bit = first_bit,
                 .side = static_cast<int>(side),
                 .outputs = given.outputs.size,
                 .inputs = given.inputs,
                 .dilation = given.dilation,
                 .pad = -given.first_input,
                 .first_clear = first_clear * side,
                 .clear = clear * side,
                 .input_stride = given.input_stride,
                 .output_stride = given.outputs.step.output,
                 .weight_stride = given.taps.step.weight,
                 .addend_stride = given.taps.step.addend,
                 .carry = {step.left - back.left, step.right - back.right}};
    back.add({(boxes - 1) * step.left, (boxes - 1) * step.right});
    first_bit += std::countr_zero(static_cast<std::uint64_t>(side));
    a.steps *= boxes;
    a.boxes_full &= given.outputs.size % side == 0;
  }
}

WeightGradientArguments arguments(const Correlation& nest, Fetch fetch) {
  const Offsets &origin = nest.origin, &filter = nest.filters.step, &channel = nest.channels.step;
  const Index bytes = size_of(nest.dtype);
  const bool pixels_adjacent =
      fetch == Fetch::along_terms ||
      (fetch == Fetch::gather &&
       (nest.channels.size == 1 ||
        std::abs(nest.axes[innermost_axis(nest)].input_stride) < std::abs(channel.input)));
  const Box box =
      cheapest_box(nest, (fetch == Fetch::along_rows ? 4 : kChunkBytes) / bytes, pixels_adjacent);
  const SlidingAxis& last = box.axes[kLastAxis];
  WeightGradientArguments a;
  a.rows = nest.filters.size;
  a.columns = nest.channels.size * nest.taps();
  a.steps = 1;
  a.boxes_full = true;
  set_axes(a, box);
  a.left = matrix(origin.output, filter.output, last.outputs.step.output);
  a.right = matrix(origin.input, channel.input, last.stride * last.input_stride);
  a.addend = matrix(origin.addend, filter.addend, channel.addend);
  a.output = matrix(origin.weight, filter.weight, channel.weight);
  a.addend_in_chunks = lies_in_chunks(nest, &Offsets::addend, nest.filters);
  a.output_in_chunks = lies_in_chunks(nest, &Offsets::weight, nest.filters);
  a.inner_channels = divisor(pixels_adjacent ? 1 : nest.channels.size);
  return a;
}

// Whether both operands have whole chunks of pixels, which the padding does not cut.
bool pixels_in_chunks(Correlation nest) {
  SlidingAxis& axis = nest.axes[innermost_axis(nest)];
  if (axis.taps.size > 1 || axis.stride > 1 || axis.has_padding()) return false;
  // As a plain loop, the axis can be asked about in the input too.
  nest.origin.input += axis.first_input * axis.input_stride;
  axis.outputs.step.input = axis.input_stride;
  axis.inputs = 1;
  return lies_in_chunks(nest, &Offsets::output, axis.outputs) &&
         lies_in_chunks(nest, &Offsets::input, axis.outputs);
}

Fetch best_fetch(const Correlation& nest) {
  if (std::ranges::any_of(nest.axes, is_long)) return Fetch::gather;
  if (lies_in_chunks(nest, &Offsets::output, nest.filters) &&
      lies_in_chunks(nest, &Offsets::input, nest.channels)) {
    return Fetch::along_rows;
  }
  return pixels_in_chunks(nest) ? Fetch::along_terms : Fetch::gather;
}

TiledProduct describe(const Correlation& nest, const Slots& slots, Fetch fetch) {
  const double outputs = volume(nest.groups.size, nest.filters.size, nest.pixels());
  TiledProduct product{
      .op = "weight_gradient",
      .dtype = nest.dtype,
      .arguments = arguments(nest, fetch),
      .left = fetch,
      .right = fetch,
      .left_slot = slots.output,
      .right_slot = slots.input,
      .bias_slot = Slots::kAbsent,
      .addend_slot = slots.addend,
      .output_slot = slots.weight,
      .operand_bytes = volume(size_of(nest.dtype)) * (input_elements(nest) + outputs),
      .narrow_columns = fetch == Fetch::along_terms ? 0 : 128};
  const auto& [groups, step] = nest.groups;
  product.set_batch({{divisor(groups), step.output, step.input, 0, step.addend, step.weight}});
  return product;
}

}  // namespace

std::vector<Configuration> weight_plans(const Correlation& part, const Slots& slots,
                                        const Device& device, const Allowance& allowance) {
  const Correlation nest = flattened(part);
  const Fetch fetch = best_fetch(nest);
  const TiledProduct any = describe(nest, slots, Fetch::gather);
  return tiled_plans(fetch == Fetch::gather ? any : describe(nest, slots, fetch), any, device,
                     allowance);
}

}  // namespace tw::gpu
