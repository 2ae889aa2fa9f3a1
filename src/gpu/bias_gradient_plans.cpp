// The bias-gradient kernels' arguments: which way a load runs, and how threads share the filters.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/text.h"
#include "gpu/correlation_strides.h"
#include "gpu/plans.h"

namespace tw::gpu {
namespace {

// The nest with its pixels in as few axes as can be, from the innermost in memory outwards.
Correlation in_memory_order(Correlation nest) {
  std::vector<Loop> given, merged;
  for (SlidingAxis& axis : nest.axes) given.push_back(std::exchange(axis, {}).outputs);
  std::ranges::stable_sort(given, {}, [](const Loop& loop) { return std::abs(loop.step.output); });
  for (const Loop& loop : given) {
    if (merged.empty() || !merge(merged.back(), loop)) merged.push_back(loop);
  }
  for (size_t i = 0; i < merged.size(); ++i) nest.axes[i].outputs = merged[i];
  return nest;
}

class BiasGradientPlan {
 public:
  BiasGradientPlan(const Device& device, const Correlation& nest, const Slots& slots, bool chunks,
                   Index max_workspace)
      : slots_(slots),
        origin_(nest.origin),
        arguments_(describe(nest, chunks)),
        grid_(make_grid(device, nest.dtype, chunks, max_workspace)) {
    arguments_.split_positions = grid_.split_steps() * step_positions();
  }

  const Grid& grid() const { return grid_; }

  bool suits(const Buffers& buffers) const { return in_chunks(address(buffers[slots_.output])); }

  void run(const Buffers& buffers, const Queue& queue) const {
    BiasGradientArguments a = arguments_;
    a.summand.data = address(buffer_at(buffers, slots_.output, origin_.output));
    a.addend.data = address(buffer_at(buffers, slots_.addend, origin_.addend));
    a.result.data = address(buffer_at(buffers, slots_.weight, origin_.weight));
    grid_.run(a.pass, queue);
  }

 private:
  static BiasGradientArguments describe(const Correlation& nest, bool chunks) {
    const auto& [filters, filter] = nest.filters;
    const Index elements = chunks ? kChunkBytes / size_of(nest.dtype) : 1;
    const bool filter_chunks = chunks && lies_in_chunks(nest, &Offsets::output, nest.filters);
    BiasGradientArguments a;
    a.dtype = nest.dtype;
    a.in_chunks = chunks;
    a.positions = 1;
    for (int i = 0; i < kPixelAxes; ++i) {
      const Loop& pixels = nest.axes[i].outputs;
      const Index each = i == 0 && !filter_chunks ? elements : 1;
      a.axes[i] = {divisor(pixels.size / each), pixels.step.output * each};
      a.positions *= pixels.size / each;
    }
    a.filters = filters;
    a.load_filters = filter_chunks ? static_cast<int>(elements) : 1;
    // Where filters are neighbours in memory, enough threads share a position to use whole lines.
    if (filter_chunks || std::abs(filter.output) < std::abs(nest.axes[0].outputs.step.output)) {
      const Index in_line = kCacheLineBytes / max(std::abs(filter.output), size_of(nest.dtype));
      const Index across = max(min(filters, in_line) / a.load_filters, 1);
      a.across_bits = bits_to_hold(across);
    }
    a.summand.row_stride = filter.output;
    a.addend.row_stride = filter.addend;
    a.result.row_stride = filter.weight;
    return a;
  }

  Index step_positions() const { return Index{kBiasLoads} * (kThreads >> arguments_.across_bits); }

  Grid make_grid(const Device& device, DType dtype, bool chunks, Index max_workspace) const {
    const BiasGradientArguments& a = arguments_;
    const Index tile_filters = Index{a.load_filters} << a.across_bits;
    Work work{.op = "bias_gradient",
              .kernel = "tw_bias_gradient",
              .dtype = dtype,
              .tiles = ceil_div(a.filters, tile_filters),
              .steps = ceil_div(a.positions, step_positions()),
              .partial_bytes = 4 * tile_filters,
              .multiplier = Multiplier::kFma};
    // A single element keeps a thread waiting about as long as half a chunk.
    work.bytes =
        volume(work.tiles, work.steps, kBiasLoads, kThreads, kChunkBytes / (chunks ? 1 : 2));
    return {device, work, useful_splits(device, work, 1), max_workspace};
  }

  Slots slots_;
  Offsets origin_;
  BiasGradientArguments arguments_;
  Grid grid_;
};

}  // namespace

std::vector<Configuration> bias_gradient_plans(const Lowering& lowering, const Device& device,
                                               const Allowance& allowance) {
  const Correlation nest = in_memory_order(lowering.bias_gradient.value());
  const bool chunks = lies_in_chunks(nest, &Offsets::output, nest.filters) ||
                      lies_in_chunks(nest, &Offsets::output, nest.axes[0].outputs);
  std::vector<Configuration> plans;
  for (const Index max_workspace : {Index{0}, allowance.max_workspace}) {
    const BiasGradientPlan best(device, nest, lowering.bias_slots, chunks, max_workspace);
    const bool split = best.grid().workspace() > 0;
    if (!plans.empty() && !split) break;
    plans.push_back(
        configure(concat(split ? "split_" : "", chunks ? "chunks" : "gather"), DType::kF32, best,
                  BiasGradientPlan(device, nest, lowering.bias_slots, false, max_workspace)));
  }
  return plans;
}

}  // namespace tw::gpu
