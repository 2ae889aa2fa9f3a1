#include "select/selection.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "gpu/discovery.h"

namespace tw {
namespace {

Candidate consider(const Solver& solver, Offer offer, const Settings& settings) {
  Candidate candidate{&solver, std::nullopt, std::move(offer.refusal)};
  for (Configuration& configuration : offer.configurations) {
    if (configuration.workspace - configuration.row_workspace > settings.max_workspace) continue;
    if (!candidate.configuration || configuration.seconds < candidate.configuration->seconds) {
      candidate.configuration = std::move(configuration);
    }
  }
  if (!candidate.configuration && candidate.reason.empty()) {
    candidate.reason = "needs more workspace than max_workspace";
  }
  return candidate;
}

// Why the settings leave the solver out; empty if they do not. Forcing overrides `disable`.
std::string exclusion(const Solver& solver, const Settings& settings) {
  if (is_solver_name(settings.solver, solver.op)) {
    return solver.answers_to(settings.solver) ? "" : concat("solver=", settings.solver, " is set");
  }
  for (const std::string& word : settings.disable) {
    if (solver.answers_to(word)) return concat("disable=", word, " is set");
  }
  return {};
}

std::string explain_failure(const Selection& selection, const Settings& settings) {
  const bool forced = is_solver_name(settings.solver, op(selection.problem));
  for (const auto& [solver, configuration, reason] : selection.candidates) {
    if (forced && solver->answers_to(settings.solver)) {
      return concat("solver: ", settings.solver, " does not apply: ", reason);
    }
    if (!forced && solver->general) return concat("no solver: ", solver->name, " ", reason);
  }
  return concat("solver: this build has no ", settings.solver, " solver for ", selection.device);
}

void choose(Selection& selection, const Settings& settings) {
  Candidate *best = nullptr, *general = nullptr;
  for (Candidate& candidate : selection.candidates) {
    if (!candidate.configuration) continue;
    if (candidate.solver->general) general = &candidate;
    candidate.reason = exclusion(*candidate.solver, settings);
    if (!candidate.reason.empty()) continue;
    candidate.reason = "estimated to be slower";
    if (!best || candidate.configuration->seconds < best->configuration->seconds) best = &candidate;
  }
  if (!best && general && !is_solver_name(settings.solver, general->solver->op)) {
    warn_once(settings, concat("disable=", join(settings.disable, ","), " leaves no solver, so ",
                               general->solver->name, " runs"));
    best = general;
  }
  if (best) {
    best->reason.clear();
  } else {
    selection.failure = explain_failure(selection, settings);
  }
}

void describe(JsonObject& json, const Candidate* candidate) {
  const Configuration* configuration =
      candidate && candidate->configuration ? &*candidate->configuration : nullptr;
  json.add("solver", candidate ? Json(candidate->solver->name) : Json());
  json.add("family", candidate ? Json(candidate->solver->family) : Json());
  json.add("configuration", configuration ? Json(configuration->name) : Json());
  json.add("precision", configuration ? Json(configuration->precision) : Json());
  json.add("workspace", configuration ? Json(configuration->workspace) : Json());
  json.add("estimated_ms", configuration ? Json(candidate->estimated_ms()) : Json());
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

}  // namespace

Selection select_solver(Problem problem, const Context& context, Location tensors) {
  const Settings& settings = context.settings();
  const cpu::Device cpu = context.cpu();
  Selection selection{std::move(problem), "cpu", cpu.kernels->name, nullptr, {}, {}};
  if (const Location gpu = where_to_run(settings, tensors)) {
    selection.device = concat("gpu:", *gpu);
    selection.architecture.clear();
    try {
      selection.gpu = &gpu::usable_device(*gpu);
    } catch (const Error& error) {
      selection.failure = error.what();
      return selection;
    }
    selection.architecture = selection.gpu->target();
  }
  const AnyDevice device = selection.gpu ? AnyDevice(selection.gpu) : AnyDevice(cpu);
  const Allowance allowance{settings.max_workspace, settings.allow_tf32.value_or(false)};
  for (const Solver& solver : solver_list()) {
    if (!solver.serves(selection.problem, device)) continue;
    selection.candidates.push_back(
        consider(solver, solver.offer(selection.problem, device, allowance), settings));
  }
  choose(selection, settings);
  return selection;
}

const Candidate* Selection::winner() const {
  const auto found = std::ranges::find(candidates, "", &Candidate::reason);
  return found == candidates.end() ? nullptr : &*found;
}

std::string Selection::record() const {
  JsonObject json;
  json.add("op", op(problem));
  json.add("direction", name(direction(problem)));
  json.add("dtype", name(dtype(problem)));
  json.add("problem", text(problem));
  for (const Operand& operand : operands(problem)) {
    if (operand.tensor) json.add(operand.name, Json::array(operand.tensor->sizes));
  }
  json.add("flops", flops(problem));
  json.add("device", device);
  json.add(device == "cpu" ? "cpu_isa" : "gpu_target", architecture);
  describe(json, winner());
  if (!failure.empty()) json.add("reason", failure);

  std::vector<Json> all;
  for (const Candidate& candidate : candidates) {
    JsonObject entry;
    describe(entry, &candidate);
    entry.add("reason", candidate.reason.empty() ? Json() : Json(candidate.reason));
    all.push_back(entry.finish());
  }
  json.add("candidates", Json::array(all));
  return json.finish().text();
}

}  // namespace tw
