#include "select/find.h"

#include <algorithm>

#include "core/log.h"
#include "select/recall.h"
#include "select/search.h"
#include "select/self_check.h"

namespace tw {
namespace {

constexpr double kBenchmarkSeconds = 1;
// These two are MIOpen's.
constexpr double kSecondsPerSolver = 1, kSystemRecordTolerance = 1.15;

bool follows_benchmark(const Context& context) {
  return context.settings().benchmark.value_or(false) && leaves_mode_to_benchmark(context);
}

// Whether the settings ask for a search whatever the database holds.
bool distrusts_records(const Context& context) {
  const Settings& settings = context.settings();
  const bool mode_searches = settings.find_mode != FindMode::kFast || follows_benchmark(context);
  return settings.find_mode == FindMode::kNormal ||
         settings.find_enforce == FindEnforce::kSearchDbUpdate ||
         (settings.find_enforce == FindEnforce::kDbUpdate && mode_searches);
}

std::optional<Effort> verifying_effort(const Selection& selection, const Settings& settings) {
  if (selection.basis == Basis::kRecord) return std::nullopt;
  Effort effort{settings.tune_seconds};
  if (settings.find_mode == FindMode::kTrustVerify) {
    const auto solvers = std::ranges::count_if(
        selection.candidates, [](const Candidate& c) { return !c.allowed.empty(); });
    effort.seconds = std::min(effort.seconds, kSecondsPerSolver * volume(solvers));
  }
  if (selection.basis == Basis::kSystemRecord) {
    effort.trusted_ms = kSystemRecordTolerance * selection.tuned->ms;
  } else {
    effort.trusts_first = true;
  }
  return effort;
}

// The search that the find mode makes, given what the database holds.
std::optional<Effort> usual_effort(const Selection& selection, const Context& context) {
  const Settings& settings = context.settings();
  const FindMode mode = settings.find_mode;
  const bool has_record = selection.basis >= Basis::kSystemRecord;
  const Effort full{settings.tune_seconds};
  if (settings.find_enforce == FindEnforce::kSearch && !has_record) return full;
  if (mode == FindMode::kTrustVerify || mode == FindMode::kTrustVerifyFull) {
    return verifying_effort(selection, settings);
  }
  if (has_record) return std::nullopt;
  if (mode == FindMode::kFast && !settings.guess) return full;
  if (mode == FindMode::kNormal || settings.force_guess) return std::nullopt;
  if (mode != FindMode::kFast) return full;
  if (!follows_benchmark(context) || selection.near_tuned) return std::nullopt;
  return Effort{std::min(settings.tune_seconds, kBenchmarkSeconds)};
}

void search_if_asked(Selection& selection, const Context& context, bool capturing) {
  const Settings& settings = context.settings();
  if (settings.deterministic || settings.find_enforce == FindEnforce::kDbClean) return;
  std::optional<Effort> effort = usual_effort(selection, context);
  const bool distrusts = distrusts_records(context);
  if (capturing) {
    selection.provisional = effort || distrusts;
    return;
  }
  // Once in a process, however often the plan is made again.
  const std::string line = text(selection.problem);
  if (distrusts && is_new(join(std::vector{line, selection.hardware, selection.limits,
                                           settings.db_path, concat("searched")},
                               "\n"))) {
    effort = Effort{settings.tune_seconds};
  }
  if (!effort) return;
  const std::string why_not = search(selection, context, *effort).why_not;
  if (!why_not.empty()) log_info(settings, concat(line, " is not tuned: ", why_not));
}

}  // namespace

// Launchers export MIOPEN_FIND_MODE=fast as a matter of course, so that does not count as a choice.
bool leaves_mode_to_benchmark(const Context& context) {
  if (context.settings().find_mode != FindMode::kFast) return false;
  const Layer layer = context.origins("find_mode")[0].layer;
  return layer == Layer::kDefault || layer == Layer::kAlias;
}

Selection find_solver(const Problem& problem, const Context& context, Location tensors) {
  const Settings& settings = context.settings();
  if (settings.find_enforce == FindEnforce::kDbClean) {
    forget(estimate_best(problem, context, tensors), settings);
  }
  // Each failed check takes its configuration out of the next selection.
  for (;;) {
    Selection selection = select_solver(problem, context, tensors);
    if (!selection.winner()) return selection;
    const bool capturing = selection.gpu && selection.gpu->is_capturing(context.stream());
    search_if_asked(selection, context, capturing);
    if (!selection.gpu || !settings.self_check) return selection;
    const Verdicts verdicts(selection, settings);
    const gpu::KernelNames unchecked = verdicts.unchecked(*selection.winner()->configuration);
    if (unchecked.empty()) return selection;
    selection.provisional = capturing;
    if (capturing || passes_self_check(unchecked, selection, settings)) return selection;
  }
}

}  // namespace tw
