#include "cpu/kernels/band_sweep.h"

namespace tw::cpu::TW_ISA {
namespace {

static_assert(kBandFilters <= 256, "a stop's lane is a byte");
static_assert(kBandStride == 2, "a window divides by shifting");

// The consecutive inputs under one output, padding included. Their taps are `spacing` apart.
struct Window {
  Index first_tap, first_input, inputs;

  Window(const SlidingAxis& axis, Index spacing, Index output) {
    const Index start = axis.first_input + output * axis.stride, shift = spacing - 1;
    first_tap = start & shift;
    first_input = (start + first_tap) >> shift;
    inputs = (axis.taps.size - first_tap + shift) >> shift;
  }
};

// In an image, one group's channels follow another's.
Loop in_all_groups(const Loop& each, const Loop& groups) {
  Loop all = each.size == 1 ? groups : Loop{each.size * groups.size, each.step};
  all.step.weight = 0;
  return all;
}

// The padding's row of zeros must be as long as a row of the tensor, and offsets are 32-bit.
bool suits_tiles(const std::byte* tensor, Index width, Index stride) {
  return reinterpret_cast<std::uintptr_t>(tensor) % 4 == 0 && stride >= 0 &&
         (width - 1) * stride <= 4 * (kPlaneWords - kBandFilters);
}

}  // namespace

BandSweep::BandSweep(const ConvTask& task, BandBuffers& buffers, bool sums_weights)
    : by_pixel(task.lanes == Lanes::kPixels),
      channels(in_all_groups(task.nest.channels, task.nest.groups)),
      filters(in_all_groups(task.nest.filters, task.nest.groups)),
      task_(task),
      buffers_(buffers),
      sums_weights_(sums_weights),
      input_(input_steps(task, task.nest.groups.size)),
      output_(output_steps(task, task.nest.groups.size)) {
  const Correlation& nest = task.nest;
  const SlidingAxis &height = nest.axes[2], &width = nest.axes[3];
  const Loop& lanes = by_pixel ? width.outputs : filters;
  inputs_in_place_ = task.lanes == Lanes::kGroups &&
                     lies_in_lanes(nest, channels.size, channels.step.input) &&
                     suits_tiles(task.input, width.inputs, width.input_stride);
  outputs_in_place = lies_in_lanes(nest, lanes.size, lanes.step.output) &&
                     suits_tiles(task.output, width.outputs.size, width.outputs.step.output) &&
                     (sums_weights || (!task.addend && nest.activation == Activation::kNone));
  if (inputs_in_place_) input_ = {width.input_stride / 4, height.input_stride / 4};
  if (outputs_in_place) output_ = {width.outputs.step.output / 4, height.outputs.step.output / 4};
  padding_ = by_pixel ? clamp(-width.first_input, 0, width.range()) : 0;
  clear_padding();
  list_stops();
}

void BandSweep::clear_padding() {
  if (!inputs_in_place_) clear(buffers_.zeros, input_.row);
  for (Index x = 0; inputs_in_place_ && x < task_.nest.axes[3].inputs; ++x) {
    clear(buffers_.zeros + x * input_.pixel, channels.size);
  }
  // Copies skip the padding at the ends of rows of pixels. They also skip spare lanes, which reach
  // no result but could hold slow subnormals.
  if (!by_pixel && filters.size >= kBandLanes) return;
  const Index rows = task_.cut.outputs[2].most;
  clear(buffers_.inputs, rows_under(task_, rows) * input_.row);
  if (by_pixel) return;
  clear(buffers_.outputs, rows * output_.row);
}

void BandSweep::list_stops() {
  const Correlation& nest = task_.nest;
  const SlidingAxis& width = nest.axes[3];
  const Index spacing = task_.input_spacing[3], outputs = width.outputs.size;
  const Index channel_weights = nest.axes[2].taps.size * kBandLanes;
  const Index column_weights = nest.channels.size * channel_weights;
  const Index lanes = by_pixel ? kBandLanes : max(filters.size, kBandLanes);
  sweep = {.stops = 0,
           .tiles = ceil_div(lanes, kBandLanes),
           .last_lane = lanes - kBandLanes,
           .channels = nest.channels.size,
           .channel_weights = channel_weights,
           .tile_weights = width.taps.size * column_weights,
           .input_step = input_.pixel,
           .weight_step = spacing * column_weights};
  if (by_pixel) {
    for (Index x = 0; x < outputs; x += kBandLanes) {
      // A last tile that overlaps has sums of its own, so that the lanes it repeats can be dropped.
      const auto first = std::int32_t(min(x, outputs - kBandLanes));
      const auto weights = std::int32_t(sums_weights_ && first < x ? sweep.tile_weights : 0);
      buffers_.stops[sweep.stops++] = {first, first, weights, 0, std::uint8_t(width.taps.size), 0};
    }
    return;
  }
  sweep.stops = outputs * sweep.tiles;
  const auto first_channel = [&](Index lane) {
    return min(lane, filters.size - 1) / nest.filters.size * nest.channels.size;
  };
  for (Index tile = 0; tile < sweep.tiles; ++tile) {
    const Index lane = sweep.first_lane(tile), channel = first_channel(lane);
    const auto second_half = std::int16_t(first_channel(lane + kHalfTile) - channel);
    for (Index x = 0; x < outputs; ++x) {
      const Window window(width, spacing, x);
      const Index skipped = clamp(-window.first_input, 0, window.inputs);
      const Index terms = max(min(window.inputs, width.inputs - window.first_input) - skipped, 0);
      const Index input = terms > 0 ? window.first_input + skipped : 0;
      const Index tap = window.first_tap + skipped * spacing;
      // A tile of filters has many weights, which stay in the L1 cache if it goes all along first.
      const Index turn =
          task_.lanes == Lanes::kFilters ? tile * outputs + x : x * sweep.tiles + tile;
      buffers_.stops[turn] = {std::int32_t(input * input_.pixel + channel),
                              std::int32_t(x * output_.pixel + lane),
                              std::int32_t(tile * sweep.tile_weights + tap * column_weights),
                              std::uint8_t(lane),
                              std::uint8_t(terms),
                              second_half};
    }
  }
}

Plane BandSweep::plane(const Correlation& box, Index image, Index group) {
  Plane plane{&box, box.origin};
  plane.origin.advance(box.axes[0].outputs.step, image);
  plane.origin.input += (box.axes[0].first_input + image) * box.axes[0].input_stride;
  plane.origin.advance(box.groups.step, group);
  return plane;
}

Interval BandSweep::input_rows(const Plane& plane) const {
  const SlidingAxis& height = plane.box->axes[2];
  const Window top(height, task_.input_spacing[2], 0);
  const Window bottom(height, task_.input_spacing[2], height.outputs.size - 1);
  return {max(top.first_input, 0), min(bottom.first_input + bottom.inputs, height.inputs)};
}

// As they lie in the buffer, after any padding.
Box BandSweep::inputs(const Plane& plane, Interval rows) const {
  const SlidingAxis &height = plane.box->axes[2], &width = plane.box->axes[3];
  Offsets origin{.input = plane.origin.input + rows.begin * height.input_stride};
  Loop pixels{width.inputs, {.input = width.input_stride}};
  if (by_pixel) pixels.narrow(origin, max(width.first_input, 0), width.range() - padding_);
  Box all(task_, &Offsets::input, origin, {by_pixel ? pixels : channels, 1});
  if (!by_pixel) all.by(pixels, input_.pixel);
  return all.by({rows.size(), {.input = height.input_stride}}, input_.row);
}

Box BandSweep::outputs(const Plane& plane) const {
  const Loop &rows = plane.box->axes[2].outputs, &pixels = plane.box->axes[3].outputs;
  Box all(task_, &Offsets::output, plane.origin, {by_pixel ? pixels : filters, 1});
  if (!by_pixel) all.by(pixels, output_.pixel);
  return all.by(rows, output_.row);
}

Box BandSweep::weights(Index first, Index count, Index phase) const {
  const Correlation& nest = task_.nest;
  const bool by_filter = task_.lanes == Lanes::kFilters;
  Offsets origin = nest.origin;
  if (by_filter) origin.advance(nest.groups.step, first / nest.filters.size);
  Loop rows = nest.axes[2].taps;
  rows.narrow(origin, phase, kBandTaps, task_.input_spacing[2]);
  return Box(task_, &Offsets::weight, origin, by_filter ? nest.filters : nest.groups,
             by_filter ? first % nest.filters.size : first, count)
      .by(rows, kBandLanes)
      .by(nest.channels, sweep.channel_weights)
      .by(nest.axes[3].taps, sweep.channels * sweep.channel_weights);
}

void BandSweep::load_inputs(const Plane& plane) {
  rows_ = input_rows(plane);
  if (rows_.empty()) return;
  if (inputs_in_place_) {
    inputs_ = reinterpret_cast<const float*>(task_.input + plane.origin.input +
                                             rows_.begin * plane.box->axes[2].input_stride);
  } else {
    inputs(plane, rows_).load(buffers_.inputs + padding_);
    inputs_ = buffers_.inputs;
  }
}

// The hardware prefetcher follows only tiles of groups that go through a tensor in memory order.
void BandSweep::queue(const Plane& now, const Plane& next) {
  PrefetchQueue& queue = buffers_.next;
  queue.clear();
  if (!outputs_in_place || task_.lanes != Lanes::kGroups) {
    const Plane& soonest = outputs_in_place || sums_weights_ ? next : now;
    if (soonest.box) outputs(soonest).queue(queue);
  }
  const Interval rows = next.box && !inputs_in_place_ ? input_rows(next) : Interval{};
  if (!rows.empty()) inputs(next, rows).queue(queue);
  queue.pace(ceil_div(now.box->axes[2].outputs.size, kBandRows) * sweep.stops);
}

Band BandSweep::band(const Plane& plane, Index row) const {
  const SlidingAxis& height = plane.box->axes[2];
  const Index gap = task_.input_spacing[2], left = height.outputs.size - row;
  const Window window(height, gap, row);
  Band band;  // NOLINT(*-member-init): clearing it would slow small planes.
  band.rows = min(gap == 1 ? left : ceil_div(left, kBandStride), kBandRows);
  band.taps = window.inputs;
  band.stride = height.stride;
  band.first_weight = first_weight(window.first_tap);
  for (Index i = 0; i < (kBandRows - 1) * band.stride + band.taps; ++i) {
    const Index input = window.first_input + i;
    band.inputs[i] = input >= rows_.begin && input < rows_.end
                         ? inputs_ + (input - rows_.begin) * input_.row
                         : buffers_.zeros;
  }
  float* first = outputs_in_place ? reinterpret_cast<float*>(task_.output + plane.origin.output)
                                  : buffers_.outputs;
  for (Index i = 0; i < kBandRows; ++i) {
    band.outputs[i] = first + (row + min(i, band.rows - 1) * gap) * output_.row;
  }
  return band;
}

}  // namespace tw::cpu::TW_ISA
