#include "doctor/catalogue.h"

#include <algorithm>

#include "core/os.h"
#include "core/text.h"
#include "core/variables.h"
#include "embedded.h"

namespace tw::cli {
namespace {

std::vector<KnownVariable> read_catalogue() {
  std::vector<KnownVariable> all;
  for (const Value& group : Value::parse(embedded_files().at("doctor/variables.json"))) {
    for (const Value& row : group["variables"]) {
      const bool has_choices = row[1].is_object();
      all.push_back({.name = row[0],
                     .group = group["group"],
                     .help = row[2],
                     .type = has_choices ? "choice" : row[1].get<std::string>(),
                     .choices = has_choices ? row[1] : Value(),
                     .family = text_of(group, "family"),
                     .needs = text_of(group, "needs")});
    }
  }
  return all;
}

bool is_whole_number(std::string_view word) {
  const bool hexadecimal = word.starts_with("0x");
  word.remove_prefix(hexadecimal ? 2 : 0);
  return !word.empty() && word.find_first_not_of(hexadecimal ? "0123456789abcdef" : "0123456789") ==
                              std::string_view::npos;
}

}  // namespace

Environment own_environment() {
  Environment environment;
  for (const std::string& name : os::variable_names()) environment[name] = os::variable(name);
  return environment;
}

std::string KnownVariable::why_invalid(const std::string& value) const {
  const std::string word = lower(trim(value));
  if (type == "switch") return find_switch(word) ? "" : "It must be 0 or 1.";
  if (type == "integer") {
    return word.empty() || is_whole_number(word) ? "" : "It must be a whole number.";
  }
  std::vector<std::string> allowed;
  for (const auto& [number, label] : choices.items()) {
    if (word == number || word == lower(label.get<std::string>())) return "";
    allowed.push_back(concat(number, " (", label.get<std::string>(), ")"));
  }
  return allowed.empty() ? "" : concat("It must be one of ", join(allowed, ", "), ".");
}

std::string KnownVariable::why_inert(const Environment& environment) const {
  const ForeignVariables* foreign = find_foreign(name);
  if (foreign && foreign->reader.empty()) return "nothing reads it";
  if (!switch_in(environment, family).value_or(true)) return concat(family, " is off");
  if (needs.empty() || switch_in(environment, needs).value_or(false)) return "";
  return concat(needs, " is not on");
}

const std::vector<KnownVariable>& known_variables() {
  static const std::vector<KnownVariable> all = read_catalogue();
  return all;
}

const KnownVariable* find_known(const std::string& name) {
  const auto found = std::ranges::find(known_variables(), name, &KnownVariable::name);
  return found == known_variables().end() ? nullptr : &*found;
}

std::optional<bool> switch_in(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return name.empty() || found == environment.end() ? std::nullopt
                                                    : find_switch(trim(found->second));
}

}  // namespace tw::cli
