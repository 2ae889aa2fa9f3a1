// Whether one image, or one token, is cut finely enough for a large processor. The kernels are
// replaced by counters, so nothing is computed or timed.
#include <algorithm>
#include <atomic>

#include "checks.h"
#include "cpu/instruction_sets.h"
#include "select/solver_list.h"

namespace tw::test {
namespace {

constexpr Index kCores = 32;

// Each kernel has a counter of its own, since solvers tell kernels apart by their addresses.
template <auto... Members>
struct TaskCounts {
  template <auto Member>
  static inline std::atomic<Index> of = 0;

  static cpu::Kernels counting(cpu::Kernels kernels) {
    ((of<Members> = 0, kernels.*Members = [](const auto&, std::byte*) { ++of<Members>; }), ...);
    return kernels;
  }
  static Index most() { return std::max({of<Members>.load()...}); }
};

using K = cpu::Kernels;
using Counts = TaskCounts<&K::matmul, &K::dot_columns, &K::stream_columns, &K::stream_rows,
                          &K::conv, &K::conv_weights, &K::direct, &K::direct_weights, &K::banded,
                          &K::banded_weights, &K::transformed, &K::transformed_weights,
                          &K::attention, &K::decode, &K::attention_gradient>;

Configuration untuned_choice(const Problem& problem, const AnyDevice& device) {
  std::vector<Configuration> all;
  for (const Solver& solver : solver_list()) {
    if (!solver.serves(problem, device)) continue;
    std::ranges::move(solver.offer(problem, device, {}).configurations, std::back_inserter(all));
  }
  return *std::ranges::min_element(all, {}, &Configuration::seconds);
}

TEST(ManyCores, EachHasATaskInALayerOfOneImageOrOneToken) {
  for (const char* line : {
           "matmul m=1 n=4096 k=4096 layout=nt",
           "matmul m=1 n=4096 k=4096",
           "matmul m=16 n=4096 k=4096 layout=nt",
           "conv input=1x320x64x64 weight=320x320x3x3 pad=1",
           "conv input=1x320x64x64 weight=320x320x3x3 pad=1 direction=data_gradient",
           "conv input=1x320x64x64 weight=320x320x3x3 pad=1 direction=weight_gradient",
           "conv input=1x1280x16x16 weight=1280x1280x3x3 pad=1 layout=nhwc",
           "conv input=1x512x7x7 weight=512x512x3x3 pad=1",
           "conv input=1x256x56x56 weight=64x256x1x1",
           "conv input=1x3x224x224 weight=64x3x7x7 pad=3 stride=2",
           "conv input=1x32x32x32x32 weight=32x32x3x3x3 pad=1",
           "conv input=1x32x64x64x64 weight=32x32x3x3x3 pad=1 direction=weight_gradient",
           "conv input=1x128x56x56 weight=128x1x31x31 pad=15 groups=128",
           "conv input=1x96x256x256 weight=96x1x3x3 pad=1 groups=96 layout=nhwc",
           "conv input=1x512x2048 weight=512x512x7 pad=9 dilation=3",
           "attention q=1x1024x8x64 causal",
           "attention q=1x1024x8x64 causal direction=backward",
           "attention q=1x1x32x128 kv=1x8192x8x128 dtype=fp16",
           "attention q=1x1x32x128 kv=1x2048x8x128 dtype=fp16",
           "attention q=1x1x32x128 kv=1x8192x1x128",
       }) {
    const Problem problem = parse_problem(line);
    const Data data(problem, 0);
    for (const auto& [own, available] : cpu::instruction_sets()) {
      if (!available) continue;
      const cpu::Kernels kernels = Counts::counting(*own);
      const Configuration chosen =
          untuned_choice(problem, cpu::Device{&kernels, cpu::Threads(kCores)});
      std::vector<std::byte> workspace(chosen.workspace);
      chosen.prepare();
      chosen.run(data.buffers(), {workspace.data(), nullptr});
      // A short problem repays the waking of fewer threads.
      EXPECT_GT(chosen.threads, kCores / 4) << line << " with " << own->name;
      // Blocks are whole vectors, and 25 in one round finish sooner than 35 in two.
      EXPECT_GE(4 * Counts::most(), 3 * chosen.threads)
          << line << " with " << own->name << " has " << Counts::most() << " tasks for "
          << chosen.threads;
    }
  }
}

}  // namespace
}  // namespace tw::test
