#include "cpu/kernels/direct_block.h"

namespace tw::cpu::TW_ISA {

DirectBlock::DirectBlock(const ConvTask& task, DirectBuffers& buffers, bool sums_weights)
    : by_group(task.lanes == Lanes::kGroups),
      groups(task.nest.groups.size),
      filters(task.nest.filters.size),
      groups_at_once(by_group ? kLanes : 1),
      group_words(round_up(groups, groups_at_once)),
      layout(task.lanes, kLanes, 0, 0, 0),
      task_(task),
      buffers_(buffers),
      sums_weights_(sums_weights) {}

bool DirectBlock::load_patch(const Correlation& block) {
  const bool changed = !same_windows(block);
  block_ = block;
  if (changed) lay_out();
  if (inputs_in_place) {
    slide.first_input = block.axes[3].first_input * block.axes[3].input_stride / 4;
    return changed;
  }
  patch_.for_each_box(task_, block_, {block_.groups, patch_group_step}, !by_group,
                      [&](Box& box, Index word) {
                        box.by(block_.channels, channel_step_).load(buffers_.patch + word);
                      });
  return changed;
}

void DirectBlock::queue_patch(const Correlation& block) const {
  queue_inputs(task_, block, groups == 1 ? block.channels : block.groups, buffers_.next);
}

const float* DirectBlock::input_words() const {
  if (!inputs_in_place) return buffers_.patch;
  Index offset = block_.origin.input;
  for (int a = 0; a < 3; ++a) offset += block_.axes[a].first_input * block_.axes[a].input_stride;
  return reinterpret_cast<const float*>(task_.input + offset);
}

// Along the width, a tile can skip the padding only if its lanes hold groups.
bool DirectBlock::can_use_inputs_in_place() const {
  double reach = static_cast<double>(block_.channels.size * magnitude(block_.channels.step.input));
  for (const SlidingAxis& axis : block_.axes) {
    reach += static_cast<double>(axis.range() + max(-axis.first_input, 0) +
                                 max(axis.first_input - axis.inputs, 0)) *
             static_cast<double>(magnitude(axis.input_stride));
  }
  return by_group && reads_in_place(task_.nest, kLanes) && groups % kLanes == 0 &&
         block_.channels.size * block_.taps() <= 64 * block_.axes[3].taps.size &&
         reinterpret_cast<std::uintptr_t>(task_.input) % 4 == 0 && reach < INT32_MAX;
}

float* DirectBlock::output_words(const Correlation& box) const {
  return outputs_in_place ? reinterpret_cast<float*>(task_.output + box.origin.output)
                          : buffers_.outputs;
}

// Only sliding tiles end where the box does, and they can add nothing but a bias.
bool DirectBlock::can_use_outputs_in_place() const {
  if (slide.taps != task_.nest.axes[sliding_axis(task_.lanes)].taps.size || slide.stride == 0)
    return false;
  if (!sums_weights_ && (task_.addend || block_.activation != Activation::kNone)) return false;
  const Loop& lanes = by_group ? block_.groups : block_.axes[3].outputs;
  Index reach = 0;
  for (const SlidingAxis& axis : block_.axes)
    reach += axis.outputs.size * magnitude(axis.outputs.step.output);
  return block_.dtype == DType::kF32 && lanes.step.output == 4 && lanes.size % kLanes == 0 &&
         reinterpret_cast<std::uintptr_t>(task_.output) % 4 == 0 && reach < INT32_MAX;
}

Box DirectBlock::outputs(const Correlation& box) const {
  Index steps[kSlidingAxes];
  output_steps(box, steps);
  Box all(task_, &Offsets::output, box.origin, {by_group ? box.groups : box.axes[3].outputs, 1});
  all.by_outputs(box, steps, by_group ? 3 : 2);
  if (!by_group) all.by(box.groups, layout.group_step);
  return all.by(box.filters, layout.filter_step);
}

Box DirectBlock::weights(const Correlation& block) const {
  Box all(task_, &Offsets::weight, block.origin, {block.groups, 1});
  return TermOrder(block, filters * group_words)
      .add_terms(all.by(block.filters, group_words), block);
}

void DirectBlock::output_steps(const Correlation& box, Index (&steps)[kSlidingAxes]) const {
  const Index width = box.axes[3].outputs.size;
  steps[3] = layout.pixel_step;
  steps[2] = by_group ? width * layout.pixel_step : round_up(width, kLanes);
  for (int a = 1; a >= 0; --a) steps[a] = steps[a + 1] * box.axes[a + 1].outputs.size;
}

bool DirectBlock::slides() const {
  return slide_stride(task_.nest, task_.lanes) > 0 &&
         (by_group || block_.axes[sliding_axis(task_.lanes)].taps.size > 1);
}

bool DirectBlock::same_windows(const Correlation& block) const {
  bool same = block.channels.size == block_.channels.size;
  for (int a = 0; a < kSlidingAxes; ++a) {
    const SlidingAxis &now = block.axes[a], &before = block_.axes[a];
    same &= now.outputs.size == before.outputs.size && now.taps.size == before.taps.size &&
            (now.first_input == before.first_input || !(now.has_padding() || before.has_padding()));
  }
  return same;
}

// In place, the patch is the tensor itself.
void DirectBlock::lay_out_patch() {
  patch_ = Patch(block_, layout.pixel_step, !by_group);
  channel_step_ = by_group ? patch_.words : padded_step(patch_.words);
  patch_group_step = by_group ? 1 : channel_step_ * block_.channels.size;
  inputs_in_place = can_use_inputs_in_place();
  if (inputs_in_place) {
    channel_step_ = block_.channels.step.input / 4;
    for (int a = 0; a < kSlidingAxes; ++a) {
      const SlidingAxis& axis = block_.axes[a];
      patch_.axes[a].output_step = axis.stride * axis.input_stride / 4;
      patch_.axes[a].tap_step = axis.dilation * axis.input_stride / 4;
    }
  } else if (patch_.has_padding || group_words != groups) {
    // Spare lanes reach no result, but could hold slow subnormals.
    clear(buffers_.patch, channel_step_ * block_.channels.size * (by_group ? 1 : groups));
  }
}

void DirectBlock::mark_live_terms(const Correlation& listed, const TermOrder& numbers) {
  for (Index window = 0; window < buffers_.windows.count; ++window) {
    Index first[3] = {}, rest = window;
    for (int a = 2; a > 0; --a) {
      const SlidingAxis& axis = listed.axes[a];
      first[a] = axis.first_input + take_digit(rest, axis.outputs.size) * axis.stride;
    }
    std::uint64_t& live = buffers_.live_terms[window] = 0;
    numbers.for_each(listed, [&](Index number, Index /*channel*/, const Index* taps) {
      const auto inside = [&](int a) {
        const Index input = first[a] + taps[a] * listed.axes[a].dilation;
        return input >= 0 && input < listed.axes[a].inputs;
      };
      if (inside(1) && inside(2)) live |= std::uint64_t{1} << number;
    });
  }
}

void DirectBlock::lay_out() {
  const Index width = block_.axes[3].outputs.size;
  layout = {task_.lanes, kLanes, groups, block_.pixels() / width, width};
  lay_out_patch();
  const TermOrder order(block_, filters * group_words);
  first_weight = order.first;
  Correlation listed = block_;
  const int along = sliding_axis(task_.lanes);
  SlidingAxis& axis = listed.axes[along];
  slide = {};
  if (slides()) {
    const PatchAxis& packed = patch_.axes[along];
    const bool one_tap = axis.taps.size == 1;
    slide = {.stride = one_tap ? 1 : slide_stride(task_.nest, task_.lanes),
             .outputs = axis.outputs.size,
             .taps = axis.taps.size,
             .input_step = one_tap ? packed.output_step : packed.tap_step,
             .weight_step = order.tap_steps[along]};
    axis.outputs.size = axis.taps.size = 1;
  }
  Index steps[kSlidingAxes];
  output_steps(block_, steps);
  outputs_in_place = can_use_outputs_in_place();
  if (outputs_in_place) {
    for (int a = 0; a < kSlidingAxes; ++a) steps[a] = block_.axes[a].outputs.step.output / 4;
    layout.group_step = block_.groups.step.output / 4;
    layout.filter_step = block_.filters.step.output / 4;
  }
  slide.output_step = steps[along];

  auto& windows = buffers_.windows;
  auto& terms = buffers_.terms;
  row_vectors = by_group ? listed.axes[3].outputs.size : ceil_div(width, kLanes);
  windows.in_patch[0] = windows.other[0] = 0;
  windows.count = 1;
  for (int a = kSlidingAxes - 1; a >= 0; --a) {
    const Index count = a == 3 ? row_vectors : listed.axes[a].outputs.size;
    const Index lanes = a == 3 && !by_group ? kLanes : 1;
    add_outer_axis(windows.in_patch, windows.count, count, lanes * patch_.axes[a].output_step);
    windows.count = add_outer_axis(windows.other, windows.count, count, lanes * steps[a]);
  }
  terms.count = listed.channels.size * listed.taps();
  const TermOrder numbers(listed, 1);
  patch_.list_terms(listed, numbers, channel_step_, terms.in_patch);
  numbers.for_each(listed, [&](Index number, Index channel, const Index* taps) {
    terms.other[number] = std::int32_t(order.place(channel, taps));
  });
  if (inputs_in_place) {
    slide.row_words = axis.inputs * axis.input_stride / 4;
    mark_live_terms(listed, numbers);
  }
  // The last tile runs past the end of a list.
  for (Index i = 0; i < kDirectMostRows; ++i) {
    windows.in_patch[windows.count + i] = terms.in_patch[terms.count + i] = 0;
  }
}

}  // namespace tw::cpu::TW_ISA
