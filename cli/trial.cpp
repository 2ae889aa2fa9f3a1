#include "trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "available_memory.h"
#include "core/error.h"
#include "gpu/mirror.h"
#include "reference/check.h"
#include "reference/trial_data.h"
#include "select/plan.h"

namespace tw::cli {
namespace {

using reference::TrialData;

constexpr double kReferenceMultiplyAdds = 2e7;
constexpr double kTimingMs = 200;
constexpr size_t kMostRepeats = 100;

void require_memory(const Problem& problem, double available, std::string_view kind) {
  const double needed = TrialData::bytes_needed(problem);
  if (needed <= available) return;
  throw Error(
      Fault::kOutOfMemory,
      fmt::format("too large for {}: its tensors need {} ({:.0f} bytes), and {} is available", kind,
                  format_bytes(needed), needed, format_bytes(available)));
}

template <class Run>
double time_ms(const Run& run) {
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

template <class Run>
double median_ms(const Run& run, size_t repeats) {
  std::vector<double> times;
  double total = 0;
  do {
    total += times.emplace_back(time_ms(run));
  } while (repeats > 0 ? times.size() < repeats : total < kTimingMs && times.size() < kMostRepeats);
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

// Leaves the result in `data`. On a GPU, the time leaves out the copies.
double run_and_time(const Plan& plan, const TrialData& data, size_t repeats) {
  const gpu::Device* gpu = plan.selection().gpu;
  if (!gpu) {
    std::vector<std::byte> workspace(plan.workspace());
    return median_ms([&] { plan.run(data.buffers(), {workspace.data()}); }, repeats);
  }
  const gpu::Mirror mirror(*gpu, operands(plan.problem()), data.buffers(), plan.workspace());
  mirror.upload_outputs();
  const double ms = median_ms(
      [&] {
        plan.run(mirror.buffers(), mirror.queue());
        mirror.wait();
      },
      repeats);
  mirror.copy_back();
  return ms;
}

}  // namespace

Trial run_trial(const Problem& problem, const Context& context, int repeats) {
  require_memory(problem, available_memory(), "memory");
  const gpu::Device* gpu = select_solver(problem, context).gpu;
  if (gpu) require_memory(problem, volume(gpu->properties().memory_bytes), "the GPU's memory");
  const Plan plan(problem, context, gpu ? Location(gpu->index()) : Location());
  Trial trial;
  reference::Comparison comparison;
  // A result with too few values to average over is repeated on fresh data.
  for (Index round = 0; round < reference::kEnoughValues; ++round) {
    TrialData data(problem, round);
    check_contents(problem, data.buffers());
    run_forward_pass(problem, data.buffers());
    if (round == 0) trial.ms = run_and_time(plan, data, repeats);
    // Each timed run has added to an output that accumulates.
    if (round > 0 || std::ranges::any_of(operands(problem), &Operand::is_updated)) {
      data.poison_outputs();
      run_and_time(plan, data, 1);
    }
    if (!data.outputs_exactly_written()) trial.fault = "the output has NaN or unwritten elements";
    reference::compare(problem, data.buffers(), kReferenceMultiplyAdds, comparison);
    const Index values = comparison.output.count();
    if (values == 0 || values >= reference::kEnoughValues) break;
  }
  trial.error = comparison.error();
  trial.sampled = comparison.sampled;
  const double bound = reference::error_bound(problem, plan.selection().winner()->solver->family,
                                              plan.configuration().precision);
  if (trial.fault.empty() && !(trial.error <= bound)) {
    trial.fault = fmt::format("the error of {:.2g} is above the bound of {:g}", trial.error, bound);
  }
  return trial;
}

}  // namespace tw::cli
