#include "cpu/conv_plan.h"

#include <bit>
#include <cstdlib>
#include <utility>
#include <vector>

#include "cpu/direct_layout.h"
#include "cpu/split_sum.h"

namespace tw::cpu {
namespace {

ConvTask with_data(ConvTask task, const Slots& slots, const Buffers& buffers) {
  task.input = buffer_at(buffers, slots.input, 0);
  task.weight = buffer_at(buffers, slots.weight, 0);
  task.output = buffer_at(buffers, slots.output, 0);
  task.bias = buffer_at(buffers, slots.bias, 0);
  task.addend = buffer_at(buffers, slots.addend, 0);
  task.result_dtype = task.nest.dtype;
  return task;
}

// Gives the task the `index`th of `shares` even shares of the boxes.
void take_boxes(ConvTask& task, Index boxes, Index index, Index shares) {
  task.first_box = index * (boxes / shares) + min(index, boxes % shares);
  task.end_box = task.first_box + boxes / shares + (index < boxes % shares ? 1 : 0);
}

// Whether sets of filters share cache lines, or lines that are fetched together: narrow
// channels-last groups do, and so do stride phases in a channels-first output. They should then all
// visit a box while it is in the cache.
bool sets_share_lines(const ConvTask& task) {
  constexpr Index kNarrowBytes = 128;
  const Correlation& nest = task.nest;
  const Index element = size_of(nest.dtype), groups = task.cut.groups.most;
  const bool splits_phases = nest.phases[2].size > 1 && !task.cut.joins_phases;
  if (splits_phases && std::abs(nest.phases[2].step.output) < kNarrowBytes) return true;
  return nest.groups.size > groups && nest.channels.step.input == element &&
         groups * nest.channels.size * element <= kNarrowBytes;
}

Configuration configure_outputs(Method method, const Slots& slots, const Device& device) {
  const Correlation& nest = method.task.nest;
  const auto make_run = [&](const Threads& threads) {
    share_out(method, false, threads.count(),
              [&](const Cut& cut) { return cut.filter_sets(nest) * cut.boxes(nest); });
    // A task with several boxes fetches each while it multiplies the last, and may keep its
    // weights. Several tasks for each thread let a slow thread take fewer.
    const Index sets = method.task.cut.filter_sets(nest), boxes = method.task.cut.boxes(nest);
    const Index wanted = threads.count() == 1 ? 1 : ceil_div(8 * threads.count(), sets);
    const bool box_by_box =
        (boxes < 4 * wanted && threads.count() > 1) || sets_share_lines(method.task);
    const Index shares = box_by_box ? boxes : wanted;
    return [kernel = method.kernel, whole = method.task, slots, threads, sets, boxes, shares](
               const Buffers& buffers, const Queue& /*queue*/) {
      threads.parallel_for(sets * shares, [&](Index index, std::byte* scratch) {
        ConvTask task = with_data(whole, slots, buffers);
        task.nest = task.cut.filter_set(task.nest, take_digit(index, sets));
        take_boxes(task, boxes, index, shares);
        kernel(task, scratch);
      });
    };
  };
  return device.configure("", DType::kF32, method.cost(method.task.cut).cycles, make_run);
}

// The splits depend on the problem alone, so that the bits do not depend on the thread count.
Index choose_splits(const Method& method, double cycles, Index part_bytes, Index max_workspace) {
  constexpr Index kEnoughTasks = 32, kMostSplits = 16;
  constexpr double kCyclesPerByte = 1, kCyclesPerSplit = 4000, kMostOverhead = 0.04;
  const auto& [nest, cut] = std::tie(method.task.nest, method.task.cut);
  const double affordable =
      kMostOverhead * cycles / (kCyclesPerByte * volume(part_bytes) + kCyclesPerSplit);
  const Index splits =
      std::min({static_cast<Index>(std::min(affordable, volume(kMostSplits))),
                ceil_div(kEnoughTasks, cut.filter_sets(nest) * cut.term_blocks(nest)),
                cut.boxes(nest), max_workspace / part_bytes});
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(max(splits, 1))));
}

Configuration configure_weights(Method method, const Slots& slots, const Device& device,
                                Index max_workspace) {
  const Correlation& nest = method.task.nest;
  const SplitSum parts(nest);
  const double cycles = method.cost(method.task.cut).cycles;
  const Index splits = choose_splits(method, cycles, parts.part_bytes(), max_workspace);
  const Index workspace = splits > 1 ? splits * parts.part_bytes() : 0;
  const auto make_run = [&](const Threads& threads) {
    const auto tasks = [&](const Cut& cut) {
      return cut.filter_sets(nest) * cut.term_blocks(nest) * splits;
    };
    share_out(method, true, threads.count(), tasks);
    return [kernel = method.kernel, whole = method.task, count = tasks(method.task.cut), slots,
            threads, parts, splits](const Buffers& buffers, const Queue& queue) {
      const ConvTask given = with_data(whole, slots, buffers);
      const Cut& cut = given.cut;
      threads.parallel_for(count, [&](Index index, std::byte* scratch) {
        ConvTask task = given;
        if (splits > 1) task.nest = parts.part_nest();
        task.nest = cut.term_block(task.nest, take_digit(index, cut.term_blocks(given.nest)));
        task.nest = cut.filter_set(task.nest, take_digit(index, cut.filter_sets(given.nest)));
        take_boxes(task, cut.boxes(given.nest), index, splits);
        if (splits > 1) {
          task.weight = queue.workspace + index * parts.part_bytes();
          task.addend = nullptr;
          task.result_dtype = DType::kF32;
        }
        if (task.nest.taps() > 0) kernel(task, scratch);
      });
      threads.parallel_for(splits > 1 ? parts.merge_tasks() : 0, [&](Index index, std::byte*) {
        parts.merge(index, splits, queue.workspace, given.weight, given.addend);
      });
    };
  };
  Configuration configuration =
      device.configure("", DType::kF32, cycles + volume(workspace), make_run);
  configuration.workspace = workspace;
  return configuration;
}

Method bias_gradient_method(const Correlation& nest, const Device& device) {
  constexpr Index kBoxWords = 4 << 10;  // Stays in the L1 cache.
  constexpr double kRunCycles = 100, kBoxCycles = 200;
  static_assert(kBoxWords <= kDirectWords);
  const Index lanes = device.kernels->lanes, element = size_of(nest.dtype);
  const bool planar = nest.filters.step.output != element || nest.filters.size < lanes / 2;
  Method method{device.kernels->bias_gradient,
                {.nest = nest, .cut = {}, .lanes = planar ? Lanes::kPixels : Lanes::kFilters},
                {},
                {}};
  make_whole(method.task.cut, nest);
  (planar ? method.units.outputs[3] : method.units.filters).most = kLineWords;
  method.cost = [=](const Cut& cut) {
    double pixels = 1;
    for (const Slicing& outputs : cut.outputs) pixels *= volume(outputs.most);
    const Index filters = cut.filters.most, width = cut.outputs[3].most;
    const double words = planar ? volume(filters) * (pixels + volume(lanes))
                                : volume(round_up(filters, lanes)) * pixels;
    // Memory sets the pace, and it is read fastest in long runs.
    const double runs = planar                        ? volume(filters) * pixels / volume(width)
                        : filters < nest.filters.size ? pixels
                                                      : pixels / volume(width);
    Cost cost{volume(cut.filter_sets(nest), cut.boxes(nest)) *
              (kStraightCopy * words + kRunCycles * runs + kBoxCycles)};
    cost.require(words, kBoxWords);
    return cost;
  };
  return method;
}

}  // namespace

Configuration configure_conv(std::string_view name, DType precision, const Lowering& lowering,
                             const Device& device, const Allowance& allowance,
                             const std::function<Method(const Correlation&)>& method_for) {
  std::vector<Configuration> steps;
  const auto add = [&](Method method, const Slots& slots) {
    fit(method);
    steps.push_back(lowering.sums_weights ? configure_weights(std::move(method), slots, device,
                                                              allowance.max_workspace)
                                          : configure_outputs(std::move(method), slots, device));
  };
  for (const Correlation& nest : lowering.parts) {
    const Index other_side = lowering.sums_weights ? nest.channels.size : nest.pixels();
    if (nest.filters.size == 0 || other_side == 0) continue;
    add(nest.empty() ? implicit_gemm_method(nest, lowering.sums_weights, device) : method_for(nest),
        lowering.slots);
  }
  if (lowering.bias_gradient && lowering.bias_gradient->filters.size > 0) {
    add(bias_gradient_method(*lowering.bias_gradient, device), lowering.bias_slots);
  }
  Configuration all = chained(std::string(name), std::move(steps));
  all.precision = tw::name(precision);
  return all;
}

}  // namespace tw::cpu
