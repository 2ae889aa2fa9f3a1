// The direct solver's bands: for 2-D layers with small filters, on single channels or narrow
// groups.
#include <numeric>

#include "core/text.h"
#include "cpu/band_layout.h"
#include "cpu/conv_plan.h"

namespace tw::cpu {
namespace {

constexpr Index kMostWidth = 512, kMostGroupWidth = 32;  // So that the smallest block fits.
constexpr Index kMostSummedTiles = 8192;                 // In one of a weight gradient's sums.

constexpr double kTermCycles = 0.55, kVectorCycles = 1;  // For each vector of sums.
constexpr double kPixelSlowdown = 1.3;                   // Their loads are unaligned.
constexpr double kSummingSlowdown = 1.15;                // A weight gradient's sums are in memory.
// To start a band, a copy and a task, and to pack a weight.
constexpr double kBandCycles = 80, kCopyCycles = 400, kTaskCycles = 1500, kWeightCycles = 3;
constexpr double kRunCycles = 16;         // To reach a run of a tensor's elements.
constexpr double kCacheWords = 96 << 10;  // Copies of this size take twice as long.

std::string why_not_banded(const ConvProblem& conv) {
  if (conv.windows.size() != 2 || conv.groups == 1)
    return "the layer is not 2-D with several groups";
  const Index widest = max(conv.group_inputs(), conv.group_outputs());
  if (widest > kMostGroupWidth) return concat("a group is wider than ", kMostGroupWidth);
  const Index most_taps = widest == 1 ? kBandTaps : kBandGroupTaps;
  for (const Index axis : {2, 3}) {
    const Window& window = conv.windows[axis - 2];
    if (window.dilation > 1 || window.stride > kBandStride) {
      return concat("the layer is dilated, or has a stride of more than ", kBandStride);
    }
    if (conv.weight.sizes[axis] < 2 || conv.weight.sizes[axis] > most_taps) {
      return concat("the filter's sides are not from 2 to ", most_taps);
    }
  }
  if (max(conv.input.sizes[3], conv.output.sizes[3]) > kMostWidth) {
    return concat("the rows are longer than ", kMostWidth);
  }
  return conv.input.elements() == 0 || conv.output.elements() == 0 ? "a tensor is empty" : "";
}

// A data gradient's phases would each write every other output. So the task is one correlation of
// stride one, over inputs that lie a stride apart. The kernel skips the taps that fall between.
ConvTask task_of(const Lowering& lowering) {
  if (!lowering.scattered) return {.nest = lowering.parts[0], .cut = {}};
  ConvTask task{.nest = *lowering.scattered, .cut = {}};
  for (const int a : {2, 3}) {
    SlidingAxis& axis = task.nest.axes[a];
    task.input_spacing[a] = std::exchange(axis.stride, 1);
    axis.first_input = -axis.first_input;
    reverse_taps(axis, task.nest.origin);
  }
  return task;
}

// One plane of the input or the output.
struct Traffic {
  Index rows, width, pixel_step;  // The steps are in bytes.
  Index channels, channel_step;   // Of the plane's groups.
  bool may_stay;
};

double plane_cycles(const ConvTask& task, const Cut& cut, bool sums_weights, const Device& device) {
  const Correlation& nest = task.nest;
  const SlidingAxis& width = nest.axes[3];
  const bool by_pixel = task.lanes == Lanes::kPixels;
  const Index element = size_of(nest.dtype), gap = task.input_spacing[2];
  const Index groups = by_pixel ? 1 : cut.groups.most, rows = cut.outputs[2].most;
  const bool has_epilogue = nest.activation != Activation::kNone || nest.groups.step.addend != 0 ||
                            width.outputs.step.addend != 0;
  const Traffic planes[] = {
      {rows_under(task, rows), width.inputs, width.input_stride, groups * nest.channels.size,
       nest.groups.step.input / nest.channels.size, task.lanes == Lanes::kGroups},
      {rows, width.outputs.size, width.outputs.step.output, groups * nest.filters.size,
       nest.groups.step.output / nest.filters.size, sums_weights || !has_epilogue}};
  double copied = 0, copying = 0, fetching = 0;
  for (const Traffic& plane : planes) {
    const double elements = volume(plane.rows, plane.width, plane.channels);
    const Run pixels{(by_pixel ? 1 : plane.rows) * plane.width, plane.pixel_step == element};
    const Run channels{plane.channels, plane.channel_step == element};
    const bool whole_rows =
        pixels.contiguous || (channels.contiguous && groups == nest.groups.size);
    const double runs = volume(pixels.contiguous ? plane.channels : 1) *
                        (whole_rows ? 1 : volume(plane.rows, plane.width));
    fetching += elements * kStraightCopy / 2 + runs * kRunCycles;
    const Run lanes = by_pixel ? pixels : channels;
    if (plane.may_stay && lanes.contiguous && lies_in_lanes(nest, lanes.length, element)) continue;
    copied += elements;
    copying += kCopyCycles + copy_cycles(device, elements, lanes, by_pixel ? channels : pixels);
  }

  const double terms = volume(nest.taps(), nest.channels.size) / volume(gap, task.input_spacing[3]);
  const double vectors = volume(kBandRows, round_up(output_steps(task, groups).row, kBandLanes)) /
                         volume(device.kernels->lanes);
  const double each = (terms * kTermCycles + kVectorCycles) * (by_pixel ? kPixelSlowdown : 1) *
                      (sums_weights ? kSummingSlowdown : 1);
  const double bands = volume(ceil_div(rows, kBandRows * gap), gap);
  return bands * (kBandCycles + vectors * each) + fetching + copying * (1 + copied / kCacheWords);
}

Cost cost_of(const ConvTask& task, const Cut& cut, bool sums_weights, const Device& device) {
  const Correlation& nest = task.nest;
  const bool by_pixel = task.lanes == Lanes::kPixels;
  const Index groups = cut.groups.most, rows = cut.outputs[2].most;
  const Index filters = round_up(groups * nest.filters.size, kBandLanes);
  const double weights = volume(filters, nest.channels.size, nest.taps());
  // A last box with fewer rows costs that much less.
  const Index height = round_up(nest.axes[2].outputs.size, min(rows, kBandRows));
  const double planes =
      volume(nest.axes[0].outputs.size, max(height, rows), by_pixel ? groups : 1) / volume(rows);
  const double box_cycles =
      kCopyCycles * volume(by_pixel ? groups : 1) + (sums_weights ? weights * kStraightCopy : 0);
  Cost cost{volume(cut.filter_sets(nest)) *
            (kTaskCycles + weights * kWeightCycles + volume(cut.boxes(nest)) * box_cycles +
             planes * plane_cycles(task, cut, sums_weights, device))};

  const Index output_row = output_steps(task, groups).row;
  cost.require(volume(rows_under(task, rows), input_steps(task, groups).row), kPlaneWords);
  cost.require(volume(rows, output_row), kPlaneWords);
  cost.require(volume(ceil_div(output_row, kBandLanes)), kBandStops);
  cost.require(volume(filters), kBandFilters);
  cost.require(weights, kBandWeights);
  if (sums_weights) {
    const Index width = nest.axes[3].outputs.size;
    cost.require(volume(cut.outputs[0].most, ceil_div(rows, kBandRows),
                        by_pixel ? ceil_div(width, kBandLanes) : width),
                 kMostSummedTiles);
  }
  return cost;
}

}  // namespace

Offer banded_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_banded(conv); !reason.empty()) return Offer::refuse(reason);
  Lowering lowering(conv);
  ConvTask task = task_of(lowering);
  lowering.parts = {task.nest};
  make_whole(task.cut, task.nest);

  Offer offer;
  const auto add = [&](std::string_view name, Lanes across) {
    const bool sums_weights = lowering.sums_weights;
    task.lanes = across;
    Method method{
        sums_weights ? device.kernels->banded_weights : device.kernels->banded, task, task.cut,
        [=, &device](const Cut& cut) { return cost_of(task, cut, sums_weights, device); }};
    method.units.outputs[0].most = 1;
    method.units.outputs[2].most = kBandRows * task.input_spacing[2];
    method.units.groups.most =
        across == Lanes::kPixels ? 1 : kBandLanes / std::gcd(task.nest.filters.size, kBandLanes);
    offer.configurations.push_back(configure_conv(name, DType::kF32, lowering, device, allowance,
                                                  [&](const Correlation&) { return method; }));
  };
  if (task.nest.filters.size == 1 && task.nest.channels.size == 1) {
    add("group_bands", Lanes::kGroups);
    if (conv.windows[1].stride == 1 && task.nest.axes[3].outputs.size >= kBandLanes) {
      add("pixel_bands", Lanes::kPixels);
    }
  } else if (const Index unit = max(device.kernels->lanes, kHalfTile);
             task.nest.filters.size % unit == 0) {
    add("filter_bands", Lanes::kFilters);
  } else {
    return Offer::refuse(concat("a group's results do not come in multiples of ", unit));
  }
  return offer;
}

}  // namespace tw::cpu
