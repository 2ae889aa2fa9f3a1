#include "select/context.h"

#include <algorithm>
#include <utility>

#include "core/config_file.h"
#include "core/error.h"
#include "core/log.h"
#include "core/variables.h"
#include "cpu/instruction_sets.h"
#include "select/solver_list.h"

namespace tw {
namespace {

void require_solver_name(std::string_view word, std::string_view setting) {
  if (is_solver_name(word)) return;
  throw invalid(setting, ": ", quote(word), " is not one of ", join(solver_names(), ", "));
}

// Empty if the variable is not set.
std::string read_variable(std::string_view name) {
  return std::string(trim(os::variable(std::string(name))));
}

}  // namespace

std::string_view name(Layer layer) {
  constexpr std::string_view kNames[] = {"default", "config", "alias", "environment", "flag"};
  return kNames[static_cast<int>(layer)];
}

// The registry checks a value's form. Which names exist is known only to this layer.
void check_value(const Setting& setting, std::string_view value) {
  Settings parsed;
  setting.parse(parsed, value);
  if (setting.name == "cpu_isa") cpu::find_kernels(parsed.cpu_isa);
  if (setting.name == "solver" && parsed.solver != "auto") {
    require_solver_name(parsed.solver, "solver");
  }
  for (const std::string& word : parsed.disable) require_solver_name(word, "disable");
}

Context::Context() {
  try {
    read_config_file(ConfigFile::load(ConfigFile::path()));
  } catch (const Error& error) {
    warnings_.push_back({Layer::kConfig, concat("the config file is ignored: ", error.what())});
  }
  read_environment();
  resolve();
}

Context::Context(const ConfigFile& file) {
  read_config_file(file);
  read_environment();
  resolve();
}

void Context::read_config_file(const ConfigFile& file) {
  for (const ConfigFile::Entry& entry : file.entries()) {
    std::string place = concat(printable(ConfigFile::path().string()), ", line ", entry.line);
    if (entry.setting) {
      try_to_add({entry.setting, entry.value, Layer::kConfig, std::move(place)});
    } else {
      warnings_.push_back({Layer::kConfig, concat(place, " is ignored: ", entry.fault)});
    }
  }
}

void Context::read_environment() {
  for (const auto& [variable, setting, translate] : aliases()) {
    const std::string given = read_variable(variable);
    try {
      if (const auto value = given.empty() ? std::nullopt : translate(given, setting)) {
        try_to_add({&find_setting(setting), *value, Layer::kAlias, concat(variable)});
      }
    } catch (const Error& error) {
      warnings_.push_back({Layer::kAlias, concat(variable, " is ignored: ", error.what())});
    }
  }
  for (const Setting& setting : setting_registry()) {
    const std::string value = read_variable(setting.variable());
    if (value.empty()) continue;
    try_to_add({&setting, value, Layer::kEnvironment, setting.variable()});
  }
}

void Context::try_to_add(Assignment assignment) {
  try {
    check_value(*assignment.setting, assignment.value);
    assignments_.push_back(std::move(assignment));
  } catch (const Error& error) {
    warnings_.push_back(
        {assignment.layer, concat(assignment.source, " is ignored: ", error.what())});
  }
}

void Context::give_warnings() const {
  for (const std::string& message : warnings()) warn_once(settings_, message);
}

std::vector<std::string> Context::warnings() const {
  constexpr int kMostWarnings = 20;  // For a file that is no config file at all.
  std::vector<std::string> messages;
  int count = 0;
  for (const auto& [layer, message] : warnings_) {
    if (layer == Layer::kAlias && !settings_.miopen_aliases) continue;
    if (layer != Layer::kConfig || ++count <= kMostWarnings) messages.push_back(message);
  }
  return messages;
}

void Context::set(std::string_view name, std::string_view value) {
  const Setting& setting = find_setting(name);
  check_value(setting, value);
  std::erase_if(assignments_, [&](const Assignment& earlier) {
    return earlier.setting == &setting && earlier.layer == Layer::kCall;
  });
  assignments_.push_back({&setting, concat(value), Layer::kCall, {}});
  resolve();
}

std::vector<Assignment> Context::origins(std::string_view name) const {
  const Setting& setting = find_setting(name);
  std::vector<Assignment> found = {{&setting, concat(setting.default_value), Layer::kDefault, {}}};
  for (const Assignment& assignment : assignments_) {
    const bool is_alias = assignment.layer == Layer::kAlias;
    if (assignment.setting != &setting || (is_alias && !settings_.miopen_aliases)) continue;
    const bool adds = is_alias && setting.name == "disable" && !found.back().value.empty();
    if (!adds) found.clear();
    found.push_back(assignment);
  }
  return found;
}

void Context::resolve() {
  const auto apply = [&](const Setting& setting) {
    std::vector<std::string> values;
    for (Assignment& origin : origins(setting.name)) values.push_back(std::move(origin.value));
    setting.parse(settings_, join(values, ","));
  };
  apply(find_setting("miopen_aliases"));
  std::ranges::for_each(setting_registry(), apply);
}

cpu::Device Context::cpu() const {
  return {&cpu::find_kernels(settings_.cpu_isa), cpu::Threads(settings_.threads, host_pool_)};
}

}  // namespace tw
