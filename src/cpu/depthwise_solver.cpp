// Two-dimensional depthwise layers with small filters, which memory bounds.
#include "core/text.h"
#include "cpu/conv_plan.h"
#include "cpu/depthwise_layout.h"

namespace tw::cpu {
namespace {

constexpr double kTermCycles = 0.55, kVectorCycles = 1;                    // For each vector.
constexpr double kBandCycles = 80, kPlaneCycles = 400, kWeightCycles = 3;  // To set up each.
constexpr double kTaskCycles = 1500, kRunCycles = 12;
constexpr double kCacheWords = 8 << 10;  // Of the L1 cache.
constexpr Index kMostSummedPixels = 8192;

std::string why_not_depthwise(const ConvProblem& conv) {
  if (conv.windows.size() != 2 || conv.groups == 1 || conv.group_inputs() != 1 ||
      conv.group_outputs() != 1) {
    return "not a 2-D layer with several groups of one input and one output";
  }
  for (const Index axis : {2, 3}) {
    const Window& window = conv.windows[axis - 2];
    if (window.dilation > 1 || window.stride > kDepthwiseStride) {
      return concat("the layer is dilated, or has a stride of more than ", kDepthwiseStride);
    }
    if (conv.weight.sizes[axis] < 2 || conv.weight.sizes[axis] > kDepthwiseTaps) {
      return concat("the filter's sides are not from 2 to ", kDepthwiseTaps);
    }
  }
  if (max(conv.input.sizes[3], conv.output.sizes[3]) > kDepthwiseWidth) {
    return concat("the rows are longer than ", kDepthwiseWidth);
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
    task.nest.origin.advance(axis.taps.step, axis.taps.size - 1);
    axis.taps.step.weight = -axis.taps.step.weight;
    axis.first_input = -axis.first_input - (axis.taps.size - 1);
  }
  return task;
}

Cost cost_of(const ConvTask& task, const Cut& cut, bool sums_weights, const Device& device) {
  const Correlation& nest = task.nest;
  const SlidingAxis &height = nest.axes[2], &width = nest.axes[3];
  const bool by_group = task.lanes == Lanes::kGroups;
  const Index element = size_of(nest.dtype), gap = task.input_spacing[2];
  const Index groups = cut.groups.most, images = cut.outputs[0].most, rows = cut.outputs[2].most;
  const Index input_rows = rows_under(task, rows);
  const double row_words = by_group ? volume(width.outputs.size, round_up(groups, kBandLanes))
                                    : volume(round_up(width.outputs.size, kBandLanes));
  const double input_words =
      volume(input_rows) * (by_group ? volume(width.inputs, round_up(groups, kBandLanes))
                                     : volume(round_up(width.range(), kBandLanes)));

  // For one plane. Copies that leave the L1 cache cost more.
  double copied = 0, copying = 0, fetching = 0;
  const auto add_tensor = [&](Index height_of, Index width_of, Index group_step, Index pixel_step,
                              bool may_stay) {
    const Run pixels{by_group ? height_of * width_of : width_of, pixel_step == element};
    const Run others{by_group ? groups : height_of, by_group && group_step == element};
    const Run lanes = by_group ? others : pixels;
    const double elements = volume(height_of, width_of, by_group ? groups : 1);
    const bool whole_pixels = others.contiguous && groups == nest.groups.size;
    const Index run = pixels.contiguous || whole_pixels ? height_of * width_of : lanes.length;
    fetching +=
        elements * (kStraightCopy / 2 +
                    (by_group || pixels.contiguous ? 4 * kRunCycles / volume(run) : kRunCycles));
    if (may_stay && lanes.contiguous && lies_in_lanes(nest, lanes.length, element)) return;
    copied += elements;
    copying += kPlaneCycles + copy_cycles(device, elements, lanes, by_group ? pixels : others);
  };
  add_tensor(input_rows, width.inputs, nest.groups.step.input, width.input_stride, by_group);
  add_tensor(rows, width.outputs.size, nest.groups.step.output, width.outputs.step.output,
             nest.activation == Activation::kNone);
  const double spill = 1 + copied / (8 * kCacheWords);

  const double terms = volume(nest.taps()) / volume(gap, task.input_spacing[3]);
  const double bands = volume(ceil_div(rows, kBandRows * gap), gap);
  const double multiplies =
      bands * (kBandCycles + kBandRows * row_words / volume(device.kernels->lanes) *
                                 (terms * kTermCycles + kVectorCycles));
  const double planes = volume(nest.axes[0].outputs.size, cut.outputs[2].count(height.outputs),
                               by_group ? 1 : groups);
  const double weights = volume(groups, nest.taps()) * kWeightCycles;
  Cost cost{volume(cut.filter_sets(nest)) *
            (kTaskCycles + planes * (multiplies + fetching + spill * copying) +
             volume(cut.boxes(nest)) * (kPlaneCycles + (by_group ? weights / 16 : 6 * weights)) +
             weights)};
  cost.require(input_words, kDepthwiseWords);
  cost.require(row_words * volume(rows), kDepthwiseWords);
  cost.require(row_words / kBandLanes, kDepthwiseStops);
  cost.require(volume(groups), kDepthwiseGroups);
  if (sums_weights) {
    cost.require(volume(images, rows, by_group ? width.outputs.size : 1 + width.outputs.size / 16),
                 kMostSummedPixels);
  }
  return cost;
}

}  // namespace

Offer depthwise_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_depthwise(conv); !reason.empty()) return Offer::refuse(reason);
  Lowering lowering(conv);
  ConvTask task = task_of(lowering);
  lowering.parts = {task.nest};
  make_whole(task.cut, task.nest);
  const bool sums_weights = lowering.sums_weights;
  const bool pixels_fill_lanes =
      conv.windows[1].stride == 1 && task.nest.axes[3].outputs.size >= kBandLanes;

  Offer offer;
  for (const Lanes across : {Lanes::kGroups, Lanes::kPixels}) {
    if (across == Lanes::kPixels && !pixels_fill_lanes) continue;
    task.lanes = across;
    Method method{sums_weights ? device.kernels->depthwise_weights : device.kernels->depthwise,
                  task, task.cut, [=, &device](const Cut& cut) {
                    return cost_of(task, cut, sums_weights, device);
                  }};
    method.units.outputs[0].most = 1;
    method.units.outputs[2].most = kBandRows * task.input_spacing[2];
    method.units.groups.most = across == Lanes::kGroups ? kBandLanes : 1;
    offer.configurations.push_back(
        configure_conv(across == Lanes::kGroups ? "group_lanes" : "pixel_lanes", DType::kF32,
                       lowering, device, allowance, [&](const Correlation&) { return method; }));
  }
  return offer;
}

}  // namespace tw::cpu
