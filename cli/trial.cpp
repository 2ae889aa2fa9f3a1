#include "trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "available_memory.h"
#include "core/error.h"
#include "reference/check.h"
#include "reference/trial_data.h"
#include "select/plan.h"

namespace tw::cli {
namespace {

using reference::TrialData;

constexpr double kReferenceMultiplyAdds = 2e7;
constexpr double kTimingMs = 200;
constexpr size_t kMostRepeats = 100;

void require_memory(const Problem& problem) {
  const double needed = TrialData::bytes_needed(problem), available = available_memory();
  if (needed <= available) return;
  throw Error(Fault::kOutOfMemory,
              fmt::format("too large for memory: its tensors need {} ({:.0f} bytes), and {} is "
                          "available",
                          format_bytes(needed), needed, format_bytes(available)));
}

double time_ms(const Plan& plan, const TrialData& data) {
  const auto start = std::chrono::steady_clock::now();
  plan.run(data.buffers());
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

double median_ms(const Plan& plan, const TrialData& data, size_t repeats) {
  std::vector<double> times;
  double total = 0;
  do {
    total += times.emplace_back(time_ms(plan, data));
  } while (repeats > 0 ? times.size() < repeats : total < kTimingMs && times.size() < kMostRepeats);
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

}  // namespace

Trial run_trial(const Problem& problem, const Context& context, int repeats) {
  require_memory(problem);
  const Plan plan(problem, context);
  Trial trial;
  reference::Comparison comparison;
  // A result with too few values to average over is repeated on fresh data.
  for (Index round = 0; round < reference::kEnoughValues; ++round) {
    const TrialData data(problem, round);
    if (round == 0) {
      trial.ms = median_ms(plan, data, repeats);
    } else {
      plan.run(data.buffers());
    }
    if (!data.outputs_exactly_written()) trial.fault = "the output has NaN or unwritten elements";
    reference::compare(problem, data.buffers(), kReferenceMultiplyAdds, comparison);
    const Index values = comparison.output.count();
    if (values == 0 || values >= reference::kEnoughValues) break;
  }
  trial.error = comparison.error();
  trial.sampled = comparison.sampled;
  const double bound = reference::error_bound(dtype(problem));
  if (trial.fault.empty() && !(trial.error <= bound)) {
    trial.fault = fmt::format("the error of {:.2g} is above the bound of {:g}", trial.error, bound);
  }
  return trial;
}

}  // namespace tw::cli
