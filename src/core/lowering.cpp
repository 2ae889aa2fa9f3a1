#include "core/lowering.h"

#include <numeric>
#include <utility>

namespace tw {
namespace {

using enum ConvProblem::Slot;

Loop loop(Index size, const Offsets& step) { return {size, size > 1 ? step : Offsets{}}; }

Offsets times(const Offsets& step, Index count) {
  Offsets product;
  product.advance(step, count);
  return product;
}

bool operator==(const Offsets& a, const Offsets& b) {
  return a.input == b.input && a.weight == b.weight && a.output == b.output && a.bias == b.bias &&
         a.addend == b.addend;
}

Index stride_of(const Tensor* tensor, Index axis) { return tensor ? tensor->byte_stride(axis) : 0; }

// The nest that reads `from` and gives `to`, as if the filter slid over `from`. The weight's axis
// `filter_axis` belongs to `to`, and its axis 0 covers all the groups.
Correlation nest_between(const ConvProblem& conv, const Tensor& from, const Tensor& to,
                         int filter_axis, const Tensor* bias, const Tensor* addend) {
  const Tensor& weight = conv.weight;
  Correlation nest{.dtype = conv.dtype(), .activation = conv.activation};
  const Offsets filter{.weight = weight.byte_stride(filter_axis),
                       .output = to.byte_stride(1),
                       .bias = stride_of(bias, 0),
                       .addend = stride_of(addend, 1)};
  const Offsets channel{.input = from.byte_stride(1),
                        .weight = weight.byte_stride(1 - filter_axis)};
  nest.filters = loop(to.sizes[1] / conv.groups, filter);
  nest.channels = loop(from.sizes[1] / conv.groups, channel);
  Offsets group = times(filter, nest.filters.size);
  group.advance(channel, nest.channels.size);
  group.weight = weight.sizes[0] / conv.groups * weight.byte_stride(0);
  nest.groups = loop(conv.groups, group);

  for (Index axis = 0; axis < from.rank(); axis += axis == 0 ? 2 : 1) {
    SlidingAxis& sliding = nest.axes[axis == 0 ? 0 : axis + kSlidingAxes - from.rank()];
    sliding.outputs =
        loop(to.sizes[axis], {.output = to.byte_stride(axis), .addend = stride_of(addend, axis)});
    sliding.inputs = from.sizes[axis];
    sliding.input_stride = from.byte_stride(axis);
    if (axis == 0) continue;
    const Window& window = conv.windows[axis - 2];
    sliding.taps = loop(weight.sizes[axis], {.weight = weight.byte_stride(axis)});
    sliding.stride = window.stride;
    sliding.dilation = sliding.taps.size > 1 ? window.dilation : 1;
    sliding.first_input = -window.pad_before;
  }
  return nest;
}

Correlation gathering(Correlation nest) {
  for (SlidingAxis& axis : nest.axes) {
    if (axis.outputs.size < 2) axis.stride = 1;
  }
  return nest;
}

// Phases of one shape along one axis, evenly spaced.
struct PhaseRun {
  SlidingAxis axis;
  Offsets origin;
  Loop phases;

  bool extend(const PhaseRun& next) {
    Offsets distance = next.origin;
    distance.advance(origin, -1);
    return next.axis.outputs.size == axis.outputs.size && next.axis.taps.size == axis.taps.size &&
           next.axis.first_input == axis.first_input && add_phase(distance);
  }

 private:
  bool add_phase(const Offsets& distance) {
    if (phases.size == 1) phases.step = distance;
    if (!(distance == times(phases.step, phases.size))) return false;
    ++phases.size;
    return true;
  }
};

// The outputs of one remainder modulo the stride meet the same taps, which in reverse order make a
// correlation of stride one.
std::vector<PhaseRun> split_into_phases(const SlidingAxis& whole) {
  // With one input the stride is free, and this one gives each tap a phase of its own.
  const Index stride = whole.inputs > 1 ? whole.stride : whole.taps.size * whole.dilation;
  const Index common = std::gcd(stride, whole.dilation), tap_gap = stride / common;
  std::vector<PhaseRun> runs;
  for (Index tap = 0; tap < min(whole.taps.size, tap_gap); ++tap) {
    const Index reached = whole.first_input + tap * whole.dilation;
    const Index first_output = (reached % stride + stride) % stride;
    if (first_output >= whole.outputs.size) continue;
    PhaseRun run{.axis = whole, .origin = {}, .phases = {}};
    SlidingAxis& axis = run.axis;
    axis.outputs.narrow(run.origin, first_output, whole.outputs.size, stride);
    axis.taps.narrow(run.origin, tap, whole.taps.size, tap_gap);
    axis.stride = 1;
    axis.dilation = axis.taps.size > 1 ? whole.dilation / common : 1;
    axis.first_input = (first_output - reached) / stride;
    reverse_taps(axis, run.origin);
    if (runs.empty() || !runs.back().extend(run)) runs.push_back(run);
  }
  return runs;
}

// The epilogue alone, on every output.
Correlation without_terms(Correlation nest) {
  nest.channels = {.size = 0};
  for (SlidingAxis& axis : nest.axes) axis = {.outputs = axis.outputs, .inputs = axis.outputs.size};
  return nest;
}

std::vector<Correlation> scattering(const Correlation& whole) {
  if (whole.empty()) return {without_terms(whole)};
  std::vector<Correlation> parts = {whole};
  bool has_gaps = false;
  for (int a = 1; a < kSlidingAxes; ++a) {
    std::vector<Correlation> split;
    Index covered = 0;
    for (const PhaseRun& run : split_into_phases(whole.axes[a])) {
      covered += run.phases.size * run.axis.outputs.size;
      for (Correlation part : parts) {
        part.axes[a] = run.axis;
        part.phases[a - 1] = run.phases;
        part.origin.advance(run.origin, 1);
        split.push_back(part);
      }
    }
    has_gaps |= covered < whole.axes[a].outputs.size;
    parts = std::move(split);
  }
  if (has_gaps) parts.insert(parts.begin(), without_terms(whole));
  return parts;
}

void add_to_the_weight(Correlation& nest) {
  for (Loop* each : {&nest.groups, &nest.filters, &nest.channels}) {
    each->step.addend = each->step.weight;
  }
  for (SlidingAxis& axis : nest.axes) axis.taps.step.addend = axis.taps.step.weight;
}

Correlation bias_gradient_of(const ConvProblem& conv, const Tensor& bias) {
  Correlation nest =
      without_terms(nest_between(conv, conv.input, conv.output, 0, nullptr, nullptr));
  nest.groups = nest.channels = {};
  nest.filters =
      loop(bias.sizes[0], {.weight = bias.byte_stride(0), .output = conv.output.byte_stride(1)});
  if (conv.accumulate) add_to_the_weight(nest);
  return flattened(nest);
}

}  // namespace

Lowering::Lowering(const ConvProblem& conv)
    : sums_weights(conv.direction == Direction::kWeightGradient) {
  const Operands operands = conv.operands();
  const auto slot_of = [&](int slot) { return operands[slot].tensor ? slot : Slots::kAbsent; };
  // The filter slides over the input, or over the output of a transposed convolution.
  const int wide = conv.transposed ? kOutput : kInput, narrow = conv.transposed ? kInput : kOutput;
  const bool scatters = conv.result_slot() == wide;
  slots = {.input = scatters ? narrow : wide,
           .weight = kWeight,
           .output = scatters ? wide : narrow,
           .bias = sums_weights ? Slots::kAbsent : slot_of(kBias),
           .addend = slot_of(kResidual)};
  const Correlation whole =
      nest_between(conv, *operands[slots.input].tensor, *operands[slots.output].tensor,
                   scatters ? 1 : 0, sums_weights ? nullptr : operands[kBias].tensor,
                   sums_weights ? nullptr : operands[kResidual].tensor);
  parts = scatters ? scattering(whole) : std::vector{gathering(whole)};
  if (scatters) scattered = whole;
  if (!sums_weights) return;

  if (conv.accumulate) add_to_the_weight(parts[0]);
  if (!conv.bias) return;
  bias_gradient = bias_gradient_of(conv, *conv.bias);
  bias_slots = {.weight = kBias, .output = kOutput, .addend = slot_of(kBiasResidual)};
}

void reverse_taps(SlidingAxis& axis, Offsets& origin) {
  origin.advance(axis.taps.step, axis.taps.size - 1);
  axis.taps.step = times(axis.taps.step, -1);
  axis.first_input -= (axis.taps.size - 1) * axis.dilation;
}

bool merge(Loop& inner, const Loop& outer) {
  if (inner.size == 1) {
    inner = outer;
  } else if (outer.size == 1 || outer.step == times(inner.step, inner.size)) {
    inner.size *= outer.size;
  } else {
    return false;
  }
  return true;
}

Correlation flattened(Correlation nest) {
  const auto is_plain = [](const SlidingAxis& axis) {
    return axis.taps.size == 1 && !axis.has_padding();
  };
  const auto as_loop = [](const SlidingAxis& axis) {
    Loop outputs = axis.outputs;
    outputs.step.input = outputs.size > 1 ? axis.stride * axis.input_stride : 0;
    return outputs;
  };
  for (int inner = kSlidingAxes - 1, outer = inner - 1; outer >= 0; --outer) {
    SlidingAxis &kept = nest.axes[inner], &gone = nest.axes[outer];
    const bool plain = is_plain(kept) && is_plain(gone);
    Loop both = plain ? as_loop(kept) : Loop{};
    if (!plain || !merge(both, as_loop(gone))) {
      inner = outer;
      continue;
    }
    nest.origin.input +=
        kept.first_input * kept.input_stride + gone.first_input * gone.input_stride;
    kept = {.outputs = both, .inputs = both.size, .input_stride = both.step.input};
    kept.outputs.step.input = 0;
    gone = {};
  }
  return nest;
}

}  // namespace tw
