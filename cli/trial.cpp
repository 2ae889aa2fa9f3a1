#include "trial.h"

#include <algorithm>
#include <vector>

#include "select/testbed.h"

namespace tw::cli {
namespace {

constexpr double kReferenceMultiplyAdds = 2e7;
constexpr double kTimingMs = 200;
constexpr size_t kMostRepeats = 100;

double median_ms(const Testbed& testbed, const Configuration& configuration, double first_ms,
                 size_t repeats) {
  std::vector<double> times = {first_ms};
  double total = first_ms;
  while (repeats > 0 ? times.size() < repeats : total < kTimingMs && times.size() < kMostRepeats) {
    total += times.emplace_back(1e3 * testbed.seconds(configuration));
  }
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

}  // namespace

Trial run_trial(const Plan& plan, int repeats, Index threads) {
  const Problem& problem = plan.problem();
  const Configuration& configuration = plan.configuration();
  Trial trial;
  reference::Comparison comparison;
  bool exactly_written = true;
  // A result with too few values to average over is repeated on fresh data.
  for (Index round = 0; round < reference::kEnoughValues; ++round) {
    Testbed testbed(problem, plan.selection().gpu,
                    {.workspace = configuration.workspace, .seed = round, .threads = threads});
    const double first_ms = 1e3 * testbed.run_afresh(configuration);
    exactly_written &= testbed.exactly_written();
    testbed.compare(kReferenceMultiplyAdds, comparison);
    if (round == 0) trial.ms = median_ms(testbed, configuration, first_ms, repeats);
    const Index values = comparison.output.count();
    if (values == 0 || values >= reference::kEnoughValues) break;
  }
  trial.error = comparison.error();
  trial.sampled = comparison.sampled;
  trial.fault =
      describe_fault(exactly_written, trial.error,
                     reference::error_bound(problem, plan.selection().winner()->solver->family,
                                            configuration.precision));
  return trial;
}

}  // namespace tw::cli
