// The general convolution: cuts the output into boxes of pixels, and the sum into depth blocks.
#include <algorithm>
#include <array>

#include "core/lowering.h"
#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

constexpr int kAxes = 4;

class ImplicitGemm {
 public:
  ImplicitGemm(const ConvProblem& conv, const Kernels& kernels)
      : kernels_(&kernels), groups_(conv.groups), filters_(conv.group_outputs()) {
    task_.dtype = conv.dtype();
    task_.channels = conv.group_inputs();
    task_.input_channel_stride = conv.input.byte_stride(1);
    task_.weight_channel_stride = conv.weight.byte_stride(1);
    task_.weight_filter_stride = conv.weight.byte_stride(0);
    task_.bias_stride = conv.bias ? conv.bias->byte_stride(0) : 0;
    task_.output_channel_stride = conv.output.byte_stride(1);

    const Correlation nest = Lowering(conv).parts[0];
    Index tap_room = kMaxDepthBlock;
    for (int a = kAxes - 1; a >= 0; --a) {
      const SlidingAxis& axis = nest.axes[a];
      outputs_[a] = axis.outputs.size;
      task_.axes[a] = {.inputs = axis.inputs,
                       .taps = axis.taps.size,
                       .stride = axis.stride,
                       .dilation = axis.dilation,
                       .input_stride = axis.input_stride,
                       .weight_stride = axis.taps.step.weight,
                       .output_stride = axis.outputs.step.output,
                       .tap_block = even_block(axis.taps.size, tap_room),
                       .first_input = axis.first_input,
                       .outputs = even_block(axis.outputs.size, kBlockRows)};
      tap_room /= task_.axes[a].tap_block;
    }
    while (box_pixels() > kBlockRows) shrink_box();
    task_.filters = even_block(filters_, kBlockColumns, kernels.tile_columns);
    task_.channel_block = choose_channel_block();
  }

  double cycles(const Device& device) const {
    double terms = volume(task_.channels), patch = terms;
    for (const ConvTaskAxis& axis : task_.axes) {
      terms *= volume(axis.taps);
      patch *= volume(axis.patch_length(axis.tap_block), ceil_div(axis.taps, axis.tap_block));
    }
    const double multiplies = device.tile_cycles(box_pixels(), task_.filters) * terms * 1.03;
    const double copies = (patch + volume(task_.filters) * (terms + volume(box_pixels()))) * 0.7;
    return volume(tasks()) * (multiplies + copies + 1000);
  }

  // Leaves the depth blocks alone, so the order of every sum is the same for any thread count.
  void cut_for(Index threads) {
    while (!fills(tasks(), threads)) {
      const bool can_cut_box = box_pixels() > Index{4} * kTileRows;
      const bool can_cut_filters = task_.filters > kernels_->tile_columns;
      // Each task repacks its weights for its pixels, and its patch for its filters and taps.
      if (can_cut_box && (box_pixels() > task_.filters * block_taps() || !can_cut_filters)) {
        shrink_box();
      } else if (can_cut_filters) {
        task_.filters = even_block(filters_, task_.filters - 1, kernels_->tile_columns);
      } else {
        break;
      }
    }
  }

  Index tasks() const {
    Index count = groups_ * ceil_div(filters_, task_.filters);
    for (int a = 0; a < kAxes; ++a) count *= ceil_div(outputs_[a], task_.axes[a].outputs);
    return count;
  }

  void run(Index index, const Buffers& buffers, std::byte* scratch) const {
    ConvTask task = task_;
    const Index first = take_digit(index, ceil_div(filters_, task.filters)) * task.filters;
    const Index group = take_digit(index, groups_), filter = group * filters_ + first;
    task.filters = min(task.filters, filters_ - first);
    task.input = buffers[ConvProblem::kInput] + group * task.channels * task.input_channel_stride;
    task.weight = buffers[ConvProblem::kWeight] + filter * task.weight_filter_stride;
    task.bias = buffers[ConvProblem::kBias] + filter * task.bias_stride;
    task.output = buffers[ConvProblem::kOutput] + filter * task.output_channel_stride;
    for (int a = kAxes - 1; a >= 0; --a) {
      ConvTaskAxis& axis = task.axes[a];
      const Index output = take_digit(index, ceil_div(outputs_[a], axis.outputs)) * axis.outputs;
      axis.outputs = min(axis.outputs, outputs_[a] - output);
      axis.first_input += output * axis.stride;
      task.output += output * axis.output_stride;
    }
    kernels_->conv(task, scratch);
  }

 private:
  Index box_pixels() const {
    Index pixels = 1;
    for (const ConvTaskAxis& axis : task_.axes) pixels *= axis.outputs;
    return pixels;
  }

  // Shortens the axis on which the patch has the least overhead for each output: the inputs that
  // it shares with the next box and, along the width, the start of a run in memory.
  void shrink_box() {
    constexpr Index kRunCost = 24;
    int best = -1;
    double least = 0;
    for (int a = 0; a < kAxes; ++a) {
      const ConvTaskAxis& axis = task_.axes[a];
      if (axis.outputs == 1) continue;
      const Index shared = max((axis.tap_block - 1) * axis.dilation + 1 - axis.stride, 0);
      const double overhead = volume(shared + (a + 1 == kAxes ? kRunCost * axis.stride : 0)) /
                              volume(axis.outputs, axis.stride);
      if (best >= 0 && overhead >= least) continue;
      best = a;
      least = overhead;
    }
    task_.axes[best].outputs = even_block(outputs_[best], task_.axes[best].outputs - 1);
  }

  Index block_taps() const {
    Index taps = 1;
    for (const ConvTaskAxis& axis : task_.axes) taps *= axis.tap_block;
    return taps;
  }

  // A patch has at most a word for each pixel and term, so the depth limit also bounds its size.
  Index choose_channel_block() const {
    constexpr Index kGoodDepth = 256;  // Long enough to hide a tile's start and end.
    const Index terms_per_word = kernels_->precision(task_.dtype) == DType::kBf16 ? 2 : 1;
    const Index most = kMaxDepthBlock / block_taps();
    Index words = min(most, round_up(ceil_div(kGoodDepth, block_taps()), 16));
    const Index unit = words >= kernels_->lanes ? kernels_->lanes : 1;
    if (task_.channels <= most * terms_per_word) words = most;
    return even_block(task_.channels, words * terms_per_word, unit * terms_per_word);
  }

  const Kernels* kernels_;
  Index groups_, filters_;
  std::array<Index, kAxes> outputs_{};
  ConvTask task_{};  // The first task, without its pointers.
};

}  // namespace

Offer implicit_gemm_conv(const ConvProblem& conv, const Device& device) {
  if (conv.direction != Direction::kForward || conv.transposed)
    return Offer::refuse("runs forward only");
  ImplicitGemm plan(conv, *device.kernels);
  const auto make_run = [&](const Threads& threads) {
    plan.cut_for(threads.count());
    return [plan, threads](const Buffers& buffers, const Queue& /*queue*/) {
      threads.parallel_for(
          plan.tasks(), [&](Index task, std::byte* scratch) { plan.run(task, buffers, scratch); });
    };
  };
  return {{device.configure("patch", device.kernels->precision(conv.dtype()), plan.cycles(device),
                            make_run)}};
}

}  // namespace tw::cpu
