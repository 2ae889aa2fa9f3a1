#include "select/context.h"

#include <cstdlib>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "cpu/instruction_sets.h"
#include "select/solver_list.h"

namespace tw {
namespace {

void require_solver_name(std::string_view word, std::string_view setting) {
  if (is_solver_name(word)) return;
  throw invalid(setting, ": ", quote(word), " is not one of ", join(solver_names(), ", "));
}

}  // namespace

Context::Context() : settings_(default_settings()) {
  std::vector<std::string> warnings;  // Held back until log_level is known.
  for (const Setting& setting : setting_registry()) {
    const std::string variable = setting.variable();
    const char* value = std::getenv(variable.c_str());
    if (!value || trim(value).empty()) continue;
    try {
      set(setting.name, trim(value));
    } catch (const Error& error) {
      warnings.push_back(concat(variable, " is ignored: ", error.what()));
    }
  }
  for (const std::string& warning : warnings) warn_once(settings_, warning);
}

void Context::set(std::string_view name, std::string_view value) {
  Settings changed = settings_;
  find_setting(name).parse(changed, value);
  // The registry checks a value's form. Which names exist is known only to this layer.
  cpu::find_kernels(changed.cpu_isa);
  if (changed.solver != "auto") require_solver_name(changed.solver, "solver");
  for (const std::string& word : changed.disable) require_solver_name(word, "disable");
  settings_ = std::move(changed);
}

cpu::Device Context::cpu() const {
  return {&cpu::find_kernels(settings_.cpu_isa), cpu::Threads(settings_.threads, host_pool_)};
}

}  // namespace tw
