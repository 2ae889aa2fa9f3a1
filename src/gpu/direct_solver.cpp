// Direct convolution of thin layers: which unit a thread takes, and along which axis it slides.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/conv_families.h"
#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/kernels/direct_arguments.h"
#include "gpu/solvers.h"
#include "gpu/tiling.h"

namespace tw::gpu {
namespace {

constexpr Index kStripRuns = 8, kLeastSplitSteps = 2;
constexpr Index kResidentThreads = 1024;  // On a compute unit.
constexpr std::string_view kUnitNames[] = {"single",        "long_single", "four_filters",
                                           "eight_filters", "group_chunk", "channel_chunk"};

// For the estimate: a thread's instructions to find a strip, start a step and store a result.
constexpr double kLocating = 500, kLooping = 30, kStoring = 16;

using Member = Index Offsets::*;  // Names one of a nest's tensors.

// Whether a unit's elements along `across` are whole aligned chunks of the tensor.
bool lies_in_chunks(const Correlation& nest, Member tensor, const Loop& across, Index count) {
  bool aligned = across.step.*tensor == size_of(nest.dtype) && across.size % count == 0 &&
                 in_chunks(count * size_of(nest.dtype));
  for (const Loop* loop : {&nest.groups, &nest.filters, &nest.channels, nest.phases,
                           nest.phases + 1, nest.phases + 2}) {
    aligned &= loop == &across || in_chunks(loop->step.*tensor);
  }
  for (const SlidingAxis& axis : nest.axes) {
    aligned &= in_chunks(axis.outputs.step.*tensor);
    aligned &= tensor != &Offsets::input || axis.inputs < 2 || in_chunks(axis.input_stride);
  }
  return aligned;
}

// Whether a pixel's elements lie closer together than the pixels, in the tensor that has more.
bool is_channels_last(const Correlation& nest) {
  const bool output = nest.filters.size > nest.channels.size;
  const Loop& own = output ? nest.filters : nest.channels;
  const Offsets& across = (own.size > 1 ? own : nest.groups).step;
  return std::ranges::all_of(nest.axes, [&](const SlidingAxis& axis) {
    return axis.outputs.size < 2 ||
           (output ? std::abs(across.output) < std::abs(axis.outputs.step.output)
                   : std::abs(across.input) < std::abs(axis.input_stride));
  });
}

class DirectPlan {
 public:
  DirectPlan(const Lowering& lowering, const Correlation& part, Unit unit, const Device& device,
             const Allowance& allowance)
      : tensors_(lowering.slots),
        origin_(part.origin),
        sums_weights_(lowering.sums_weights),
        unit_(unit),
        shape_(shape_of(unit, kChunkBytes / size_of(part.dtype), sums_weights_)),
        grid_(make_grid(part, device, allowance)) {
    a_.split_steps = grid_.split_steps();
  }

  const Grid& grid() const { return grid_; }
  // Of all the threads that have work.
  double instructions() const { return instructions_; }
  std::string_view name() const { return kUnitNames[static_cast<int>(unit_)]; }

  bool suits(const Buffers& buffers) const {
    const auto aligned = [&](int slot, Index origin) {
      return in_chunks(address(buffer_at(buffers, slot, origin)));
    };
    return (!loads_input_chunks() || aligned(tensors_.input, origin_.input)) &&
           (!loads_output_chunks() || aligned(tensors_.output, origin_.output));
  }

  bool loads_chunks() const { return loads_input_chunks() || loads_output_chunks(); }

  bool suits(const Correlation& part) const {
    const Loop& inputs = shape_.groups > 1 ? part.groups : part.channels;
    return (!loads_input_chunks() ||
            lies_in_chunks(part, &Offsets::input, inputs, shape_.inputs())) &&
           (!loads_output_chunks() || outputs_in_chunks(part, &Offsets::output));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    DirectArguments a = a_;
    bind(a.nest, origin_, tensors_, buffers);
    a.output_in_chunks &= in_chunks(a.nest.output);
    a.addend_in_chunks &= in_chunks(a.nest.addend);
    grid_.run(a.pass, queue);
  }

 private:
  bool loads_input_chunks() const { return shape_.inputs() > 1; }
  bool loads_output_chunks() const {
    return sums_weights_ && (unit_ == Unit::group_chunk || unit_ == Unit::eight_filters);
  }
  bool outputs_in_chunks(const Correlation& part, Member tensor) const {
    return lies_in_chunks(part, tensor, shape_.groups > 1 ? part.groups : part.filters,
                          shape_.outputs());
  }

  // Moves the axis along which sliding is cheapest to the end, and returns the cost of a load.
  // Sliding along the innermost axis spreads neighbouring workers over more lines.
  double choose_axis(const Correlation& part) {
    double least = 0, best_load = 0;
    int best = 0;
    for (int i = kSlidingAxes - 1; i > 0; --i) {
      const SlidingAxis &axis = part.axes[i], &inner = part.axes[kSlidingAxes - 1];
      if (best != 0 && axis.outputs.size < 2) continue;
      const TiledAxis cuts = in_plain_blocks(axis, shape_.run, shape_.taps);
      const Index run = &axis == &inner && cuts.outputs.gap == 1 ? shape_.run : 1;
      const double load = access_instructions(a_.slots_inner && slots_spread_inputs(part)
                                                  ? volume(shape_.inputs(), size_of(part.dtype))
                                                  : volume(run, inner.stride, inner.input_stride));
      const double loads =
          volume(cuts.taps.residues.value, shape_.run - 1) + volume(cuts.taps.count(), shape_.taps);
      const double cost = (load * loads / volume(axis.taps.size) + shape_.run * shape_.weights()) *
                          volume(cuts.outputs.count()) / volume(axis.outputs.size);
      if (best != 0 && cost >= least) continue;
      least = cost;
      best_load = load;
      best = i;
    }
    TiledAxis* axes = a_.nest.axes;
    std::rotate(axes + best, axes + best + 1, axes + kSlidingAxes);
    axes[3] = in_plain_blocks(part.axes[best], shape_.run, shape_.taps);
    a_.strips_inner = best == kSlidingAxes - 1;
    return best_load;
  }

  Index count_tap_blocks() const {
    Index blocks = 1;
    for (const TiledAxis& axis : a_.nest.axes) blocks *= axis.taps.count();
    return blocks;
  }

  Index count_strips() const {
    Index strips = 1;
    for (const TiledAxis& axis : a_.nest.axes) strips *= axis.outputs.count();
    return strips;
  }

  // Longer strips spread the cost of finding one, if the device is still full and neighbouring
  // lanes still share their lines.
  void lengthen_strips(const Device& device) {
    Cut& line = a_.nest.axes[3].outputs;
    const double rounds = volume(a_.units, count_strips()) /
                          volume(device.properties().compute_units, kResidentThreads);
    if (rounds >= 2 && (a_.slots_inner || !a_.strips_inner)) {
      const auto most = static_cast<Index>(std::min(rounds, volume(kStripRuns)));
      line = cut(line, even_block(line.blocks.value, most) * shape_.run, line.gap);
    }
    a_.strips = count_strips();
  }

  bool slots_spread_inputs(const Correlation& part) const {
    return part.groups.size > 1 || part.filters.size > shape_.filters ||
           unit_ == Unit::channel_chunk || sums_weights_;
  }

  // Channels-last slots cover a few lines. Otherwise a unit gets all the workers that it can use.
  void seat_threads() {
    const Index unit_bytes = max(shape_.inputs(), shape_.outputs()) * size_of(a_.nest.dtype);
    const Index across = a_.slots_inner ? (sums_weights_ ? 1 : 4) * kLineBytes / unit_bytes : 1;
    const Index room = sums_weights_ ? kThreads : kStagedWeights / (shape_.taps * shape_.weights());
    const Index slots = slots_share_unit()
                            ? even_block(a_.nest.channels.count(), kLineBytes / kChunkBytes)
                            : even_block(a_.units, min(max(across, kThreads / a_.strips), room));
    a_.slots = static_cast<int>(slots);
    a_.workers = static_cast<int>(min(kThreads / slots, sums_weights_ ? a_.strips : kThreads));
    a_.staged_steps = static_cast<int>(min(room / slots, kMostStagedSteps));
    a_.inner_threads = divisor(a_.slots_inner ? a_.slots : a_.workers);
    a_.unit_blocks = divisor(slots_share_unit() ? a_.units : ceil_div(a_.units, slots));
  }

  bool slots_share_unit() const { return !sums_weights_ && unit_ == Unit::channel_chunk; }

  Grid make_grid(const Correlation& part, const Device& device, const Allowance& allowance) {
    TiledNest& nest = a_.nest = tiled(part);
    nest.groups = cut(part.groups, shape_.groups);
    nest.channels = cut(part.channels, shape_.channels);
    nest.filters = cut(part.filters, shape_.filters);
    a_.slots_inner = loads_chunks() || is_channels_last(part);
    a_.output_in_chunks = outputs_in_chunks(part, &Offsets::output);
    a_.addend_in_chunks = outputs_in_chunks(part, &Offsets::addend);
    const double load = choose_axis(part);

    a_.units = nest.groups.count() * nest.filters.count() *
               (sums_weights_ ? nest.channels.count() * count_tap_blocks() : part.phase_count());
    lengthen_strips(device);
    seat_threads();

    const std::string_view op = sums_weights_ ? "direct_weights" : "direct";
    const bool either_half = sums_weights_ && part.dtype != DType::kF32;
    a_.is_bf16 = part.dtype == DType::kBf16;
    Work work{
        .op = op,
        .kernel = concat("tw_", op, "_", either_half ? "half" : tw::name(part.dtype), "_", name()),
        .dtype = part.dtype,
        .bytes = tensor_bytes(part),
        .multiplier = Multiplier::kFma};
    sums_weights_ ? count_weight_work(work, load) : count_output_work(work, load);
    a_.steps = work.steps;
    const Index splits = sums_weights_ ? useful_splits(device, work, kLeastSplitSteps) : 1;
    return {device, std::move(work), splits, allowance.max_workspace};
  }

  void count_weight_work(Work& work, double load) {
    work.tiles = a_.unit_blocks.value;
    work.steps = ceil_div(a_.strips, a_.workers);
    work.partial_bytes = Index{4} * shape_.taps * shape_.weights() * a_.slots;
    const double loads = 1 + (loads_output_chunks() ? 1 : shape_.outputs());
    const double each_step = kLocating + volume(a_.nest.axes[3].outputs.block) *
                                             (loads * load + shape_.taps * shape_.weights());
    work.step_flops = 2 * kThreads * each_step;
    instructions_ = each_step * volume(a_.units, a_.strips);
  }

  void count_output_work(Work& work, double load) {
    const TiledAxis& last = a_.nest.axes[3];
    const Index sharing = slots_share_unit() ? a_.slots : 1;
    work.tiles = a_.unit_blocks.value * ceil_div(a_.strips, a_.workers);
    work.steps = count_tap_blocks() * ceil_div(a_.nest.channels.count(), sharing);
    const double loads = shape_.taps + (shape_.run - 1) / volume(last.taps.blocks.value);
    const double taps = volume(last.taps.size) / volume(last.taps.count());
    const double stores = a_.output_in_chunks ? 1 : shape_.outputs();
    const double pixels = volume(last.outputs.block);
    const double each_step =
        pixels * ((kLooping + loads * load) / shape_.run + taps * shape_.weights()) +
        (kLocating + pixels * stores * kStoring) / volume(work.steps);
    work.step_flops = 2 * kThreads * each_step;
    instructions_ = each_step * volume(a_.units, a_.strips, work.steps, sharing);
  }

  Slots tensors_;
  Offsets origin_;
  bool sums_weights_;
  Unit unit_;
  UnitShape shape_;
  DirectArguments a_;
  double instructions_ = 0;
  Grid grid_;
};

}  // namespace

Offer direct_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_direct(conv); !reason.empty()) return Offer::refuse(reason);
  const Lowering lowering(conv);
  std::string_view name = kUnitNames[0];
  const auto plan_part = [&](const Correlation& part) {
    DirectPlan best(lowering, part, Unit::single, device, allowance), any = best;
    for (const Unit unit : {Unit::long_single, Unit::four_filters, Unit::eight_filters,
                            Unit::group_chunk, Unit::channel_chunk}) {
      const DirectPlan plan(lowering, part, unit, device, allowance);
      if (!plan.suits(part)) continue;
      if (plan.instructions() < best.instructions()) best = plan;
      if (plan.instructions() < any.instructions() && !plan.loads_chunks()) any = plan;
    }
    name = best.name();
    return configure(name, DType::kF32, best, any);
  };
  Configuration whole = *plan_parts("", lowering, device, allowance, plan_part);
  whole.name = name;
  return {{std::move(whole)}};
}

}  // namespace tw::gpu
