#include "core/error.h"
#include "doctor/environment.h"
#include "ui/scripts.h"
#include "ui/tabs.h"

namespace tw::cli {
namespace {

constexpr size_t kLongestValue = 4096;

Environment known_part_of(Environment environment) {
  std::erase_if(environment, [](const auto& entry) { return !find_known(entry.first); });
  return environment;
}

Environment requested(const Value& values) {
  if (!values.is_object()) throw invalid("values: is not an object");
  Environment environment;
  for (const auto& [name, value] : values.items()) {
    if (!find_known(name)) throw invalid("unknown variable ", quote(name));
    if (!value.is_string()) throw invalid(name, ": the value is not a string");
    environment[name] = value;
  }
  return environment;
}

std::string why_not_exported(const KnownVariable& variable, const std::string& value) {
  if (value != printable(value)) return "It has a control character.";
  if (value.size() > kLongestValue) return concat("It is longer than ", kLongestValue, " bytes.");
  return variable.why_invalid(value);
}

}  // namespace

Value variables_tab(const Value& request, const Options& options) {
  const Environment present = known_part_of(own_environment());
  const Environment chosen = request.contains("values") ? requested(request["values"]) : present;
  const auto value_in = [](const Environment& environment, const std::string& name) {
    return environment.contains(name) ? Value(environment.at(name)) : Value();
  };
  const Settings settings = current_context(options).settings();

  std::map<std::string, std::optional<std::string>> exported;
  Value rows = Value::array();
  for (const KnownVariable& variable : known_variables()) {
    const std::string& name = variable.name;
    const bool is_set = chosen.contains(name);
    const std::string fault = is_set ? why_not_exported(variable, chosen.at(name)) : "";
    if (is_set && fault.empty()) exported[name] = chosen.at(name);
    if (!is_set && present.contains(name)) exported[name] = std::nullopt;
    rows.push_back({{"name", name},
                    {"group", variable.group},
                    {"help", variable.help},
                    {"meaning", meaning(name, settings)},
                    {"type", variable.type},
                    {"choices", variable.choices},
                    {"present", value_in(present, name)},
                    {"value", value_in(chosen, name)},
                    {"inert", variable.why_inert(chosen)},
                    {"fault", fault}});
  }
  return {{"variables", rows},
          {"findings", as_value(review_variables(chosen, settings))},
          {"scripts", scripts_for(exported)}};
}

}  // namespace tw::cli
