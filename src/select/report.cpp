#include "select/report.h"

namespace tw {
namespace {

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

bool multiplies_narrow_floats(const Problem& problem) {
  if (const auto* matmul = std::get_if<MatmulProblem>(&problem)) return matmul->is_scaled();
  const auto* attention = std::get_if<AttentionProblem>(&problem);
  return attention && is_fp8(attention->k.dtype);
}

}  // namespace

JsonObject describe(const Problem& problem) {
  JsonObject json;
  json.add("op", op(problem));
  json.add("direction", name(direction(problem)));
  json.add("dtype", name(dtype(problem)));
  json.add("problem", text(problem));
  for (const Operand& operand : operands(problem)) {
    if (operand.tensor) json.add(operand.name, Json::array(operand.tensor->sizes));
  }
  json.add("flops", flops(problem));
  return json;
}

std::string report(const Selection& selection) {
  JsonObject json = describe(selection.problem);
  json.add("device", selection.device);
  json.add(selection.device == "cpu" ? "cpu_isa" : "gpu_target", selection.architecture);
  describe(json, selection.winner());
  if (selection.winner() && multiplies_narrow_floats(selection.problem)) {
    const DType precision = parse_dtype(selection.winner()->configuration->precision, "precision");
    json.add("fp8", std::string_view(is_fp8(precision) ? "native" : "conversion"));
  }
  if (!selection.failure.empty()) json.add("reason", selection.failure);
  json.add("chosen_by", selection.winner() ? Json(name(selection.basis)) : Json());
  if (selection.tuned) {
    json.add("tuned_problem", selection.tuned->problem);
    json.add("tuned_ms", selection.tuned->ms);
  }

  std::vector<Json> all;
  for (const Candidate& candidate : selection.candidates) {
    JsonObject entry;
    describe(entry, &candidate);
    entry.add("reason", candidate.reason.empty() ? Json() : Json(candidate.reason));
    all.push_back(entry.finish());
  }
  json.add("candidates", Json::array(all));
  return json.finish().text();
}

}  // namespace tw
