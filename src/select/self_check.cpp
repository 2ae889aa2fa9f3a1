#include "select/self_check.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "core/log.h"
#include "select/plan.h"
#include "select/small_problems.h"
#include "select/testbed.h"

namespace tw {
namespace {

using gpu::KernelNames;

// The work is fixed, not cut off by a clock, so that a busy machine checks no less.
constexpr int kTrialsOfAKernel = 2;
constexpr double kReferenceMultiplyAdds = 1e5;

struct Trial {
  const Problem* problem;
  const Solver* solver;
  Configuration configuration;
  Index skew;  // Unaligned data takes other kernels.
  KernelNames kernels;
};

KernelNames launched_by(const Problem& problem, const Configuration& configuration, Index skew) {
  alignas(256) static std::byte never_touched[256];
  const Operands all = operands(problem);
  Buffers buffers{};
  for (size_t slot = 0; slot < all.size(); ++slot) {
    if (all[slot].tensor) buffers[slot] = never_touched + skew * size_of(all[slot].tensor->dtype);
  }
  return gpu::kernels_named_by([&] { configuration.run(buffers, {never_touched, nullptr}); });
}

KernelNames common(const KernelNames& a, const KernelNames& b) {
  KernelNames both;
  std::ranges::set_intersection(a, b, std::inserter(both, both.end()));
  return both;
}

// Every way to run the problem on the winner's solver, or a general one, that launches a wanted
// kernel. Those that launch the fewest others come first, since a failure then points to the
// fewest, and split sums before whole ones, which use only part of a kernel.
std::vector<Trial> possible_trials(const Problem& problem, const KernelNames& wanted,
                                   const Selection& selection, const Settings& settings) {
  const Allowance allowance{.tf32 = settings.allow_tf32.value_or(false)};
  std::vector<Trial> trials;
  for (const Solver& solver : solver_list()) {
    const bool helps = op(problem) != op(selection.problem) && solver.general;
    if (!solver.serves(problem, selection.gpu)) continue;
    if (&solver != selection.winner()->solver && !helps) continue;
    const Offer offer = solver.offer(problem, selection.gpu, allowance);
    for (const Configuration& configuration : offer.configurations) {
      for (const Index skew : {0, 1}) {
        KernelNames kernels = launched_by(problem, configuration, skew);
        if (common(kernels, wanted).empty()) continue;
        trials.push_back({&problem, &solver, configuration, skew, std::move(kernels)});
      }
    }
  }
  std::ranges::stable_sort(trials, {}, [&](const Trial& trial) {
    return std::pair(trial.kernels.size() - common(trial.kernels, wanted).size(),
                     trial.configuration.workspace == trial.configuration.row_workspace);
  });
  return trials;
}

// Gives each wanted kernel its trials, on different problems, as far as the problems reach it.
std::vector<Trial> plan_trials(const std::vector<Problem>& problems, KernelNames wanted,
                               const Selection& selection, const Settings& settings) {
  std::vector<Trial> planned;
  std::map<std::string, int> counts;
  for (const Problem& problem : problems) {
    if (wanted.empty()) break;
    KernelNames here = wanted;
    for (Trial& trial : possible_trials(problem, wanted, selection, settings)) {
      const KernelNames served = common(trial.kernels, here);
      for (const std::string& kernel : served) {
        here.erase(kernel);
        if (++counts[kernel] == kTrialsOfAKernel) wanted.erase(kernel);
      }
      if (!served.empty()) planned.push_back(std::move(trial));
    }
  }
  return planned;
}

std::string run_trial(const Trial& trial, const gpu::Device& device) {
  const Configuration& configuration = trial.configuration;
  Testbed testbed(*trial.problem, &device,
                  {.workspace = configuration.workspace,
                   .skew = trial.skew,
                   .lengths = reference::Lengths::kRagged});
  configuration.prepare();
  testbed.run_afresh(configuration);
  reference::Comparison comparison;
  testbed.compare(kReferenceMultiplyAdds, comparison);
  // A small sample's error scatters about the large one's. A fault is far beyond both.
  constexpr double kScatter = 4;
  const double bound =
      reference::error_bound(*trial.problem, trial.solver->family, configuration.precision);
  return describe_fault(testbed.exactly_written(), comparison.error(), kScatter * bound);
}

struct Outcome {
  std::string fault;
  bool lasting;  // A runtime's error may be left over from the program's own kernels.
};

// The runtime gets a second chance.
Outcome attempt(const Trial& trial, const gpu::Device& device) {
  for (int tries = 1;; ++tries) {
    try {
      return {run_trial(trial, device), true};
    } catch (const Error& error) {
      if (error.fault() != Fault::kDevice) throw;
      if (tries == 2) return {error.what(), false};
    }
  }
}

}  // namespace

Verdicts::Verdicts(const Selection& selection, const Settings& settings) {
  for (tuning::Verdict& verdict :
       user_database(settings).verdicts(selection.hardware, selection.gpu->software())) {
    if (verdict.fault.empty()) {
      passed_.insert(std::move(verdict.kernels));
    } else {
      failures_.push_back(std::move(verdict));
    }
  }
}

std::string Verdicts::fault(const Configuration& configuration) const {
  if (failures_.empty()) return {};
  const KernelNames kernels = gpu::kernels_named_by(configuration.prepare);
  const auto is_used = [&](std::string_view kernel) { return kernels.contains(concat(kernel)); };
  for (const tuning::Verdict& failure : failures_) {
    if (!std::ranges::all_of(words(failure.kernels), is_used)) continue;
    return printable(concat("failed the self-check in ", failure.kernels, ": ", failure.fault));
  }
  return {};
}

KernelNames Verdicts::unchecked(const Configuration& configuration) const {
  KernelNames kernels = gpu::kernels_named_by(configuration.prepare);
  std::erase_if(kernels, [&](const std::string& kernel) { return passed_.contains(kernel); });
  return kernels;
}

bool passes_self_check(const KernelNames& kernels, const Selection& selection,
                       const Settings& settings) {
  // A module that does not load is the caller's error to see, and no fault of one kernel.
  selection.winner()->configuration->prepare();
  const tuning::Database database = user_database(settings);
  const auto verdict = [&](const std::string& names, const std::string& fault) {
    return tuning::Verdict{selection.hardware, selection.gpu->software(), names, fault,
                           tuning::now()};
  };
  const std::vector<Problem> problems = small_problems(selection.problem);
  KernelNames passed;
  try {
    for (const Trial& trial : plan_trials(problems, kernels, selection, settings)) {
      const KernelNames tried = common(trial.kernels, kernels);
      const auto [fault, lasting] = attempt(trial, *selection.gpu);
      passed.insert(tried.begin(), tried.end());
      if (fault.empty()) continue;
      const tuning::Contents failure{{}, {verdict(join(tried, " "), fault)}};
      database.remember(failure);
      if (lasting) database.keep(failure);
      warn_once(settings,
                concat(join(tried, ", "), " failed its self-check on ", selection.device,
                       ", and is set aside: ", fault, ", for ", text(*trial.problem)),
                concat("failed ", join(tried, " "), selection.hardware, settings.db_path));
      return false;
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::kOutOfMemory) throw;
    log_info(settings, concat("the self-check waits for a later plan: ", error.what()));
    return true;
  }
  tuning::Contents verdicts;
  for (const std::string& kernel : kernels) {
    if (passed.contains(kernel)) {
      verdicts.verdicts.push_back(verdict(kernel, ""));
    } else {
      log_info(settings, concat(kernel, " is not checked, as no small problem runs it"));
    }
  }
  if (!passed.empty()) database.keep(verdicts);
  return true;
}

}  // namespace tw
