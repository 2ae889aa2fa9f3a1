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

// These two are numbered as in MIOpen.
enum class FindMode {
  kNormal = 1,
  kFast = 2,
  kHybrid = 3,
  kDynamicHybrid = 5,
  kTrustVerify = 6,
  kTrustVerifyFull = 7
};
enum class FindEnforce { kNone = 1, kDbUpdate = 2, kSearch = 3, kSearchDbUpdate = 4, kDbClean = 5 };

constexpr Index kMaxThreads = 1024;

// The defaults come from the registry, through a Context.
struct Settings {
  std::string device;
  std::string solver;
  std::vector<std::string> disable;
  Index max_workspace = 0;
  bool deterministic = false;
  std::optional<bool> allow_tf32;  // Empty leaves it to the front end, and otherwise means no.
  bool self_check = false;
  bool miopen_aliases = false;

  FindMode find_mode = FindMode::kFast;
  FindEnforce find_enforce = FindEnforce::kNone;
  std::optional<bool> benchmark;  // As for allow_tf32.
  double tune_seconds = 0;
  bool search_cutoff = false;
  bool guess = false, guess_from_similar = false, force_guess = false;
  std::string db_path, system_db_path;

  Index threads = 0;
  std::string cpu_isa;
  LogLevel log_level = LogLevel::kWarning;
  std::string log_problems;
};

// How a setting's text becomes its member of Settings, and back.
struct SettingType {
  std::string_view name;
  void (*parse)(Settings&, std::string_view text, std::string_view setting);
  std::string (*print)(const Settings&);
  std::vector<std::string_view> (*choices)() = nullptr;  // If they are the same on every machine.
};

struct Setting {
  std::string_view name;
  SettingType type;
  std::string_view group;
  std::string_view default_value;
  std::string_view help;

  // Throws an Error that names the setting and its choices.
  void parse(Settings& settings, std::string_view text) const { type.parse(settings, text, name); }
  std::string print(const Settings& settings) const { return type.print(settings); }
  std::string variable() const;  // Its name in the environment.
};

std::span<const Setting> setting_registry();
// Ignores case, and takes hyphens for underscores. Throws an Error that lists the names.
const Setting& find_setting(std::string_view name);

}  // namespace tw
