#include <algorithm>

#include "core/config_file.h"
#include "core/error.h"
#include "core/stopwatch.h"
#include "cpu/instruction_sets.h"
#include "doctor/environment.h"
#include "doctor/probes.h"
#include "select/find.h"
#include "ui/tabs.h"

namespace tw::cli {
namespace {

// Choosing one resets whatever any other sets, and leaves the remaining settings alone.
Value profiles() {
  const auto profile = [](const char* name, const char* help, const Value& values) {
    return Value{{"name", name}, {"help", help}, {"values", values}};
  };
  return {profile("Default", "Guesses well, and times nothing.", Value::object()),
          profile("Reproducible", "The same bits on every run, in full precision.",
                  {{"deterministic", "on"}, {"allow_tf32", "off"}}),
          profile("Low memory", "Little workspace, and no tensors for a search.",
                  {{"max_workspace", "16MiB"}, {"find_mode", "fast"}, {"benchmark", "off"}}),
          profile("Tuned", "Times each new shape once, and remembers.",
                  {{"find_mode", "hybrid"}, {"max_workspace", "1GiB"}})};
}

Context with_flags(Context context, const Options& options) {
  for (const Setting& setting : setting_registry()) {
    const Assignment given = options.context.origins(setting.name).back();
    if (given.layer == Layer::kCall) context.set(setting.name, given.value);
  }
  return context;
}

// Why the setting has no effect, given the others. Empty if it has.
std::string why_inert(std::string_view name, const Context& context) {
  const Settings& s = context.settings();
  const auto is = [&](std::string_view names) {
    return std::ranges::count(words(names), name) > 0;
  };
  if (is("allow_tf32 self_check") && s.device == "cpu") return "device is cpu";
  if (is("threads cpu_isa") && s.device.starts_with("gpu")) return "device is a GPU";
  if (s.deterministic &&
      (is("find_mode benchmark guess guess_from_similar force_guess system_db_path") ||
       (is("find_enforce") && s.find_enforce != FindEnforce::kDbClean))) {
    return "deterministic is on";
  }
  const bool fast = s.find_mode == FindMode::kFast;
  const bool hybrid = s.find_mode == FindMode::kHybrid || s.find_mode == FindMode::kDynamicHybrid;
  const bool follows_benchmark = leaves_mode_to_benchmark(context);
  if (is("benchmark") && !follows_benchmark) return "find_mode is set";
  if (is("guess") && !fast) return "find_mode is not fast";
  if (is("force_guess") && !hybrid && !(follows_benchmark && s.benchmark.value_or(false))) {
    return "find_mode is not hybrid";
  }
  return "";
}

Value choices_for(const Setting& setting) {
  if (setting.type.choices) return setting.type.choices();
  Value choices = {"auto"};
  if (setting.name == "device") {
    choices.push_back("cpu");  // The page adds the GPUs, once a probe has found them.
  } else if (setting.name == "solver") {
    for (const std::string_view name : solver_names()) choices.push_back(name);
  } else if (setting.name == "cpu_isa") {
    for (const auto& set : cpu::instruction_sets()) {
      if (set.available) choices.push_back(set.kernels->name);
    }
  } else {
    return nullptr;
  }
  return choices;
}

// As the control shows it. Null if the file has no valid line for it.
Value stored_value(const Setting& setting, const ConfigFile& file) {
  Value stored;
  for (const ConfigFile::Entry& entry : file.entries()) {
    if (entry.setting != &setting) continue;
    try {
      check_value(setting, entry.value);
      Settings parsed;
      setting.parse(parsed, entry.value);
      const bool as_written = setting.type.name == "path" || setting.type.name == "bytes";
      stored = as_written ? entry.value : setting.print(parsed);
    } catch (const Error&) {
      continue;  // It is among the warnings.
    }
  }
  return stored;
}

// Returns why each of the other changes is not valid.
Value apply_valid(const Value& changes, ConfigFile& file) {
  Value faults = Value::object();
  for (const auto& [name, value] : changes.items()) {
    const Setting& setting = find_setting(name);
    try {
      if (value.is_null()) {
        file.unset(setting);
      } else if (value.is_string()) {
        check_value(setting, value.get<std::string>());
        file.set(setting, value.get<std::string>());
      } else {
        throw invalid(setting.name, ": the value is not a string");
      }
    } catch (const Error& error) {
      faults[concat(setting.name)] = error.what();
    }
  }
  return faults;
}

}  // namespace

Context current_context(const Options& options) { return with_flags(Context(), options); }

Value settings_tab(const Value& request, const Options& options) {
  const Value& changes = member(request, "changes");
  if (!changes.is_null() && !changes.is_object()) throw invalid("changes: is not an object");
  if (member(request, "save") == true) {
    edit_config_file("settings", [&](ConfigFile& file) {
      const std::string before = file.text();
      const Value faults = apply_valid(changes, file);
      if (!faults.empty()) throw invalid(faults.front().get<std::string>());
      return file.text() != before;
    });
  }
  const ConfigFile saved = ConfigFile::load(ConfigFile::path());
  ConfigFile draft = saved;
  const Value faults = apply_valid(changes, draft);
  const Context context = with_flags(Context(draft), options);

  Value rows = Value::array();
  for (const Setting& setting : setting_registry()) {
    const Layer layer = context.origins(setting.name).back().layer;
    const std::string value = setting.print(context.settings());
    rows.push_back({{"name", setting.name},
                    {"group", setting.group},
                    {"help", setting.help},
                    {"type", setting.type.name},
                    {"choices", choices_for(setting)},
                    {"default", setting.default_value},
                    {"stored", stored_value(setting, saved)},
                    {"value", value},
                    {"source", name(layer)},
                    {"origin", origin(setting, context)},
                    {"overridden", layer > Layer::kConfig},
                    // A program reads its settings when it makes a context, and never again.
                    {"needs_restart", value != setting.print(options.context.settings())},
                    {"inert", why_inert(setting.name, context)},
                    {"fault", text_of(faults, concat(setting.name))}});
  }
  return {{"file", ConfigFile::path().string()},
          {"settings", rows},
          {"profiles", profiles()},
          {"findings", as_value(review_settings(context))}};
}

Value solver_support(const Value& /*request*/, const Options& options) {
  const Stopwatch clock;
  const ProbeReport heard =
      run_probe(own_command({"probe"}, options.context), {{"task", "solvers"}},
                [&] { return clock.seconds() > options.seconds; });
  Value families = Value::object();
  for (const Solver& solver : solver_list()) families[concat(solver.family)] = solver.op;
  return {{"families", families},
          {"devices", heard.facts},
          {"fault", heard.fault ? last_words(*heard.fault) : ""}};
}

}  // namespace tw::cli
