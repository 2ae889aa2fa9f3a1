#include "select/selection.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "cpu/instruction_sets.h"
#include "gpu/discovery.h"
#include "select/recall.h"
#include "select/self_check.h"

namespace tw {
namespace {

Candidate consider(const Solver& solver, Offer offer, const Settings& settings,
                   const Verdicts* verdicts) {
  Candidate candidate{&solver, std::nullopt, std::move(offer.refusal), {}};
  std::string fault;
  for (Configuration& configuration : offer.configurations) {
    if (configuration.workspace - configuration.row_workspace > settings.max_workspace) continue;
    if (auto found = verdicts ? verdicts->fault(configuration) : ""; !found.empty()) {
      fault = std::move(found);
    } else {
      candidate.allowed.push_back(std::move(configuration));
    }
  }
  if (!candidate.allowed.empty()) {
    candidate.configuration =
        *std::ranges::min_element(candidate.allowed, {}, &Configuration::seconds);
  } else if (candidate.reason.empty()) {
    candidate.reason = fault.empty() ? "needs more workspace than max_workspace" : fault;
  }
  return candidate;
}

// The switches that disable the solver, as the user wrote them.
std::vector<std::string> switches_against(const Solver& solver, const Context& context) {
  std::vector<std::string> switches;
  if (context.settings().disable.empty()) return switches;
  for (const Assignment& origin : context.origins("disable")) {
    Settings own;
    origin.setting->parse(own, origin.value);
    for (const std::string& word : own.disable) {
      if (!solver.answers_to(word)) continue;
      switches.push_back(origin.layer == Layer::kAlias ? concat(origin.source, "=0")
                                                       : concat("disable=", word));
    }
  }
  return switches;
}

// Why the settings leave the solver out; empty if they do not. Forcing overrides `disable`.
std::string exclusion(const Solver& solver, const Context& context) {
  const std::string& forced = context.settings().solver;
  if (is_solver_name(forced, solver.op)) {
    return solver.answers_to(forced) ? "" : concat("solver=", forced, " is set");
  }
  const std::vector<std::string> switches = switches_against(solver, context);
  return switches.empty() ? "" : concat(switches[0], " is set");
}

void warn_that_none_is_left(const Solver& general, const Context& context) {
  std::vector<std::string> switches;
  for (const Assignment& origin : context.origins("disable")) {
    switches.push_back(origin.layer == Layer::kAlias ? concat(origin.source, "=0")
                                                     : concat("disable=", origin.value));
  }
  const std::string names = printable(join(switches, ", "));
  warn_once(context.settings(), concat(names, " leaves no solver, so ", general.name, " runs"),
            concat("no solver with ", names));
}

std::string explain_failure(const Selection& selection, const Settings& settings) {
  const bool forced = is_solver_name(settings.solver, op(selection.problem));
  for (const auto& [solver, configuration, reason, allowed] : selection.candidates) {
    if (forced && solver->answers_to(settings.solver)) {
      return concat("solver: ", settings.solver, " does not apply: ", reason);
    }
    if (!forced && solver->general) return concat("no solver: ", solver->name, " ", reason);
  }
  return concat("solver: this build has no ", settings.solver, " solver for ", selection.device);
}

// Returns the names of the solvers that apply, but are left out.
std::vector<std::string> exclude(std::vector<Candidate>& candidates, const Context& context) {
  Candidate* general = nullptr;
  bool any_left = false;
  for (Candidate& candidate : candidates) {
    if (!candidate.configuration) continue;
    if (candidate.solver->general) general = &candidate;
    candidate.reason = exclusion(*candidate.solver, context);
    any_left |= candidate.reason.empty();
  }
  if (!any_left && general && !is_solver_name(context.settings().solver, general->solver->op)) {
    warn_that_none_is_left(*general->solver, context);
    general->reason.clear();
  }
  std::vector<std::string> left_out;
  for (Candidate& candidate : candidates) {
    if (!candidate.configuration || candidate.reason.empty()) continue;
    candidate.allowed.clear();
    left_out.emplace_back(candidate.solver->name);
  }
  return left_out;
}

std::string limits(const Selection& selection, const Settings& settings,
                   std::vector<std::string> left_out) {
  constexpr Index kAmpleWorkspace = Index{256} << 20;
  const bool could_round = selection.gpu && dtype(selection.problem) == DType::kF32;
  if (could_round && !settings.allow_tf32.value_or(false)) left_out.emplace_back("tf32");
  for (std::string& word : left_out) word.insert(0, "without=");
  if (settings.max_workspace < kAmpleWorkspace) {
    left_out.push_back(concat("max_workspace=", settings.max_workspace));
  }
  return join(left_out, " ");
}

Location where_to_run(const Settings& settings, Location tensors) {
  if (settings.device == "auto") return tensors;
  Location chosen;
  if (settings.device != "cpu") chosen = parse_integer(settings.device.substr(4), "device");
  if (tensors && tensors != chosen) {
    throw invalid("device: is set to ", settings.device, ", but the tensors are on gpu:", *tensors);
  }
  return chosen;
}

void gather_offers(Selection& selection, const AnyDevice& device, const Settings& settings) {
  std::optional<Verdicts> verdicts;
  if (selection.gpu && settings.self_check) verdicts.emplace(selection, settings);
  for (const Solver& solver : solver_list()) {
    if (!solver.serves(selection.problem, device)) continue;
    const auto ask = [&](bool plainest) {
      const Allowance allowance{settings.max_workspace, settings.allow_tf32.value_or(false),
                                plainest};
      return consider(solver, solver.offer(selection.problem, device, allowance), settings,
                      verdicts ? &*verdicts : nullptr);
    };
    Candidate& candidate = selection.candidates.emplace_back(ask(false));
    if (verdicts && solver.general && !candidate.configuration) candidate = ask(true);
  }
}

// Job scripts keep workarounds for faults of MIOpen's long after anyone remembers why.
void warn_of_costly_aliases(const Selection& selection, const Context& context, Location tensors) {
  constexpr double kMostCost = 1.25;
  std::vector<std::string> variables;
  for (const std::string_view setting : {"disable", "max_workspace", "allow_tf32"}) {
    for (const Assignment& origin : context.origins(setting)) {
      if (origin.layer == Layer::kAlias) variables.push_back(origin.source);
    }
  }
  if (variables.empty()) return;
  Context plain = context;
  plain.set("miopen_aliases", "off");
  plain.set("log_level", "quiet");
  const Selection unhindered = estimate_best(selection.problem, plain, tensors);
  if (!unhindered.winner()) return;
  const double cost =
      selection.winner()->configuration->seconds / unhindered.winner()->configuration->seconds;
  if (!(cost > kMostCost)) return;
  const std::string names = join(variables, ", ");
  warn_once(context.settings(),
            concat("with ", names, ", this takes an estimated ", std::llround(100 * (cost - 1)),
                   "% longer: ", text(selection.problem),
                   ". If that is a workaround for MIOpen, set miopen_aliases=off"),
            concat("cost of ", names));
}

}  // namespace

std::string_view name(Basis basis) {
  constexpr std::string_view kNames[] = {"estimate", "similar_record", "system_record", "record",
                                         "search"};
  return kNames[static_cast<int>(basis)];
}

const Candidate* Selection::winner() const {
  const auto found = std::ranges::find(candidates, "", &Candidate::reason);
  return found == candidates.end() ? nullptr : &*found;
}

// All that may run out of memory comes first, so that there is always a winner.
void Selection::choose(const Configuration& configuration, Basis new_basis) {
  Configuration chosen = configuration;
  std::vector<std::string> reasons(
      candidates.size(), new_basis == Basis::kEstimate        ? "estimated to be slower"
                         : new_basis == Basis::kSimilarRecord ? "lost a search on a similar shape"
                                                              : "lost the search");
  basis = new_basis;
  for (size_t i = 0; i < candidates.size(); ++i) {
    Candidate& candidate = candidates[i];
    if (candidate.allowed.empty()) continue;
    candidate.reason = std::move(reasons[i]);
    for (const Configuration& own : candidate.allowed) {
      if (&own != &configuration) continue;
      std::swap(candidate.configuration.emplace(), chosen);
      candidate.reason.clear();
    }
  }
}

Selection estimate_best(Problem problem, const Context& context, Location tensors) {
  const Settings& settings = context.settings();
  const cpu::Device cpu = context.cpu();
  Selection selection{std::move(problem), "cpu", cpu.kernels->name};
  selection.hardware = lower(concat(cpu::model_name(), ", ", cpu.kernels->name));
  if (const Location gpu = where_to_run(settings, tensors)) {
    selection.device = concat("gpu:", *gpu);
    selection.architecture.clear();
    try {
      selection.gpu = &gpu::usable_device(*gpu);
    } catch (const Error& error) {
      selection.failure = error.what();
      return selection;
    }
    const gpu::DeviceProperties& properties = selection.gpu->properties();
    selection.architecture = selection.gpu->target();
    selection.hardware =
        concat(properties.architecture, ", ", properties.compute_units, " compute units");
  }
  gather_offers(selection, selection.gpu ? AnyDevice(selection.gpu) : AnyDevice(cpu), settings);
  selection.limits = limits(selection, settings, exclude(selection.candidates, context));

  const Configuration* best = nullptr;
  for (const Candidate& candidate : selection.candidates) {
    for (const Configuration& configuration : candidate.allowed) {
      if (!best || configuration.seconds < best->seconds) best = &configuration;
    }
  }
  if (best) {
    selection.choose(*best, Basis::kEstimate);
  } else {
    selection.failure = explain_failure(selection, settings);
  }
  return selection;
}

Selection select_solver(Problem problem, const Context& context, Location tensors) {
  context.give_warnings();
  Selection selection = estimate_best(std::move(problem), context, tensors);
  if (!selection.winner()) return selection;
  warn_of_costly_aliases(selection, context, tensors);
  if (!context.settings().deterministic) recall(selection, context.settings());
  return selection;
}

bool is_current(const tuning::Record& record) {
  return std::ranges::any_of(solver_list(), [&](const Solver& solver) {
    return solver.name == record.solver && solver.version == record.solver_version;
  });
}

}  // namespace tw
