// The settings, and the registry that gives each its name, type, default and help.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/index.h"

namespace tw {

enum class LogLevel { kQuiet, kError, kWarning, kInfo };

constexpr Index kMaxThreads = 1024;

// The defaults come from the registry: start from default_settings().
struct Settings {
  std::string device;
  std::string solver;
  std::vector<std::string> disable;
  Index max_workspace = 0;
  bool deterministic = false;
  std::optional<bool> allow_tf32;  // Empty leaves it to the front end, and otherwise means no.
  Index threads = 0;
  std::string cpu_isa;
  LogLevel log_level = LogLevel::kWarning;
  std::string log_problems;
};

struct Setting {
  std::string_view name;
  std::string_view type;
  std::string_view group;
  std::string_view default_value;
  std::string_view help;
  void (*parse)(Settings&, std::string_view text);  // Throws an Error that names the setting.
  std::string (*print)(const Settings&);

  std::string variable() const;  // Its name in the environment.
};

std::span<const Setting> setting_registry();
const Setting& find_setting(std::string_view name);  // Throws an Error that lists the names.
Settings default_settings();

}  // namespace tw
