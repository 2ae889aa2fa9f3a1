#include "cpu/kernels/depthwise_sweep.h"

namespace tw::cpu::TW_ISA {
namespace {

// The consecutive inputs under one output, padding included. Their taps are `spacing` apart.
struct Window {
  Index first_tap, first_input, inputs;

  Window(const SlidingAxis& axis, Index spacing, Index output) {
    static_assert(kDepthwiseStride == 2);
    const Index start = axis.first_input + output * axis.stride, shift = spacing - 1;
    first_tap = start & shift;
    first_input = (start + first_tap) >> shift;
    inputs = (axis.taps.size - first_tap + shift) >> shift;
  }
};

bool holds_floats(const std::byte* tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor) % sizeof(float) == 0;
}

// The padding's row of zeros must be as long as a row of the tensor, and offsets are 32-bit.
bool row_fits(Index pixels, Index stride) {
  return stride >= 0 && (pixels - 1) * stride <= 4 * (kDepthwiseWords - kDepthwiseGroups);
}

}  // namespace

DepthwiseSweep::DepthwiseSweep(const ConvTask& task, DepthwiseBuffers& buffers, bool sums_weights)
    : by_group(task.lanes == Lanes::kGroups),
      task_(task),
      buffers_(buffers),
      sums_weights_(sums_weights) {
  const Correlation& nest = task.nest;
  const SlidingAxis &height = nest.axes[2], &width = nest.axes[3];
  const Loop& lanes = by_group ? nest.groups : width.outputs;
  inputs_in_place_ = by_group && lies_in_lanes(nest, lanes.size, lanes.step.input) &&
                     holds_floats(task.input) && row_fits(width.inputs, width.input_stride);
  outputs_in_place = lies_in_lanes(nest, lanes.size, lanes.step.output) &&
                     holds_floats(task.output) &&
                     row_fits(width.outputs.size, width.outputs.step.output) &&
                     (sums_weights || (!task.addend && nest.activation == Activation::kNone));

  const Index pixel_words = by_group ? round_up(lanes.size, kBandLanes) : 1;
  const Index row_pixels = by_group ? width.inputs : round_up(width.range(), kBandLanes);
  input_pixel_ = inputs_in_place_ ? width.input_stride / 4 : pixel_words;
  input_row_ = inputs_in_place_ ? height.input_stride / 4 : row_pixels * pixel_words;
  output_pixel_ = outputs_in_place ? width.outputs.step.output / 4 : pixel_words;
  output_row_ =
      outputs_in_place ? height.outputs.step.output / 4 : width.outputs.size * pixel_words;
  padding_ = by_group ? 0 : clamp(-width.first_input, 0, width.range());
  list_stops();

  const bool dense = input_pixel_ == pixel_words;
  for (Index x = 0; x < (dense ? 1 : row_pixels); ++x) {
    clear(buffers.zeros + x * input_pixel_, dense ? row_pixels * pixel_words : pixel_words);
  }
  // Copies skip the padding at the ends of rows of pixels. They also skip spare lanes, which reach
  // no result but could hold slow subnormals.
  if (!by_group || lanes.size < kBandLanes) {
    const Index rows = task.cut.outputs[2].most;
    clear(buffers.inputs, rows_under(task, rows) * input_row_);
    if (by_group && sums_weights) clear(buffers.outputs, rows * output_row_);
  }
}

void DepthwiseSweep::list_stops() {
  const Correlation& nest = task_.nest;
  const SlidingAxis& width = nest.axes[3];
  const Index spacing = task_.input_spacing[3], outputs = width.outputs.size;
  const Index column_weights = nest.axes[2].taps.size * kBandLanes;
  const Index lanes = by_group ? max(nest.groups.size, kBandLanes) : kBandLanes;
  sweep = {.stops = 0,
           .tiles = ceil_div(lanes, kBandLanes),
           .last_lane = lanes - kBandLanes,
           .tile_weights = width.taps.size * column_weights,
           .input_step = input_pixel_,
           .weight_step = spacing * column_weights};
  const auto add = [&](Index input, Index output, Index lane, Index weights, Index terms) {
    buffers_.stops[sweep.stops++] = {
        std::int32_t(input * input_pixel_ + lane), std::int32_t(output * output_pixel_ + lane),
        std::int32_t(weights), std::int16_t(lane), std::int16_t(terms)};
  };
  for (Index x = 0; by_group && x < outputs; ++x) {
    const Window window(width, spacing, x);
    const Index skipped = clamp(-window.first_input, 0, window.inputs);
    const Index terms = min(window.inputs, width.inputs - window.first_input) - skipped;
    const Index weights = (window.first_tap + skipped * spacing) * column_weights;
    for (Index tile = 0; tile < sweep.tiles; ++tile) {
      add(terms > 0 ? window.first_input + skipped : 0, x, sweep.first_lane(tile),
          tile * sweep.tile_weights + weights, max(terms, 0));
    }
  }
  for (Index x = 0; !by_group && x < outputs; x += kBandLanes) {
    // A last tile that overlaps has sums of its own, so that the lanes it repeats can be dropped.
    const Index first = min(x, outputs - kBandLanes);
    add(first, first, 0, sums_weights_ && first < x ? sweep.tile_weights : 0, width.taps.size);
  }
}

Plane DepthwiseSweep::plane(const Correlation& box, Index image, Index group) {
  Plane plane{&box, box.origin};
  plane.origin.advance(box.axes[0].outputs.step, image);
  plane.origin.input += (box.axes[0].first_input + image) * box.axes[0].input_stride;
  plane.origin.advance(box.groups.step, group);
  return plane;
}

Interval DepthwiseSweep::input_rows(const Plane& plane) const {
  const SlidingAxis& height = plane.box->axes[2];
  const Window top(height, task_.input_spacing[2], 0);
  const Window bottom(height, task_.input_spacing[2], height.outputs.size - 1);
  return {max(top.first_input, 0), min(bottom.first_input + bottom.inputs, height.inputs)};
}

// As they lie in the buffer, after any padding.
Box DepthwiseSweep::inputs(const Plane& plane, Interval rows) const {
  const SlidingAxis &height = plane.box->axes[2], &width = plane.box->axes[3];
  Offsets origin{.input = plane.origin.input + rows.begin * height.input_stride};
  Loop pixels{width.inputs, {.input = width.input_stride}};
  if (!by_group) pixels.narrow(origin, max(width.first_input, 0), width.range() - padding_);
  Box all(task_, &Offsets::input, origin, {by_group ? plane.box->groups : pixels, 1});
  if (by_group) all.by(pixels, input_pixel_);
  return all.by({rows.size(), {.input = height.input_stride}}, input_row_);
}

void DepthwiseSweep::load_inputs(const Plane& plane) {
  const SlidingAxis& height = plane.box->axes[2];
  rows_ = input_rows(plane);
  if (rows_.empty()) return;
  if (inputs_in_place_) {
    inputs_ = reinterpret_cast<const float*>(task_.input + plane.origin.input +
                                             rows_.begin * height.input_stride);
  } else {
    inputs(plane, rows_).load(buffers_.inputs + padding_);
    inputs_ = buffers_.inputs;
  }
}

// The hardware follows only the long rows of a channels-last tensor.
void DepthwiseSweep::queue(const Plane& now, const Plane& next) {
  PrefetchQueue& queue = buffers_.next;
  queue.clear();
  if (!outputs_in_place || !by_group) {
    const Plane& soonest = outputs_in_place || sums_weights_ ? next : now;
    if (soonest.box) outputs(soonest).queue(queue);
  }
  if (next.box && !inputs_in_place_) inputs(next, input_rows(next)).queue(queue);
  queue.pace(ceil_div(now.box->axes[2].outputs.size, kBandRows) * sweep.stops);
}

Box DepthwiseSweep::outputs(const Plane& plane) const {
  const Correlation& box = *plane.box;
  Box all(task_, &Offsets::output, plane.origin, {by_group ? box.groups : box.axes[3].outputs, 1});
  if (by_group) all.by(box.axes[3].outputs, output_pixel_);
  return all.by(box.axes[2].outputs, output_row_);
}

Box DepthwiseSweep::weights(Index first_group, Index groups, Index phase) const {
  const Correlation& nest = task_.nest;
  Offsets origin = nest.origin;
  Loop rows = nest.axes[2].taps;
  rows.narrow(origin, phase, kDepthwiseTaps, task_.input_spacing[2]);
  return Box(task_, &Offsets::weight, origin, nest.groups, first_group, groups)
      .by(rows, kBandLanes)
      .by(nest.axes[3].taps, nest.axes[2].taps.size * kBandLanes);
}

Band DepthwiseSweep::band(const Plane& plane, Index row) const {
  const SlidingAxis& height = plane.box->axes[2];
  const Index gap = task_.input_spacing[2], left = height.outputs.size - row;
  const Window window(height, gap, row);
  Band band;  // NOLINT(*-member-init): clearing it would cost a small plane dear.
  band.rows = min(gap == 1 ? left : ceil_div(left, kDepthwiseStride), kBandRows);
  band.taps = window.inputs;
  band.stride = height.stride;
  band.first_weight = first_weight(window.first_tap);
  for (Index i = 0; i < (kBandRows - 1) * band.stride + band.taps; ++i) {
    const Index input = window.first_input + i;
    band.inputs[i] = input >= rows_.begin && input < rows_.end
                         ? inputs_ + (input - rows_.begin) * input_row_
                         : buffers_.zeros;
  }
  float* first = outputs_in_place ? reinterpret_cast<float*>(task_.output + plane.origin.output)
                                  : buffers_.outputs;
  for (Index i = 0; i < kBandRows; ++i) {
    band.outputs[i] = first + (row + min(i, band.rows - 1) * gap) * output_row_;
  }
  return band;
}

}  // namespace tw::cpu::TW_ISA
