// tilewave config: shows the settings and their origins, and edits the config file.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "core/config_file.h"
#include "core/variables.h"
#include "os.h"
#include "terminal.h"

namespace tw::cli {
namespace {

void print_record(const Setting& setting, const Context& context) {
  print_json_line({{"name", setting.name},
                   {"value", setting.print(context.settings())},
                   {"source", name(context.origins(setting.name).back().layer)},
                   {"origin", origin(setting, context)},
                   {"default", setting.default_value},
                   {"type", setting.type.name},
                   {"group", setting.group},
                   {"help", setting.help}});
}

void print_variables(const Settings& settings) {
  std::vector<std::string> lines;
  for (const std::string& variable : os::variable_names()) {
    const std::string note = meaning(variable, settings);
    if (!note.empty()) lines.push_back(fmt::format("  {:<46} {}\n", printable(variable), note));
  }
  std::ranges::sort(lines);
  if (!lines.empty()) fmt::print("\nOther libraries' variables\n{}", join(lines, ""));
}

Status edit(const Setting& setting, const Options& options, const ConfigEdit& change) {
  edit_config_file(setting.name, change);
  const Context now;
  if (options.json) {
    print_record(setting, now);
  } else {
    const bool overridden = now.origins(setting.name).back().layer > Layer::kConfig;
    fmt::print("{} = {} ({}{})\n", setting.name, printable(setting.print(now.settings())),
               origin(setting, now), overridden ? ", which overrides the config file" : "");
  }
  return Status::kOk;
}

std::string as_code(std::string_view list) {
  return list.empty() ? "" : concat("`", join(words(list), "`, `"), "`");
}

}  // namespace

std::string origin(const Setting& setting, const Context& context) {
  std::vector<std::string> parts;
  for (const Assignment& from : context.origins(setting.name)) {
    parts.push_back(concat(name(from.layer), from.source.empty() ? "" : " ", from.source));
  }
  return join(parts, ", ");
}

std::string meaning(std::string_view variable, const Settings& settings) {
  if (const Alias* alias = find_alias(variable)) {
    return concat("alias of ", alias->setting,
                  settings.miopen_aliases ? "" : ", but miopen_aliases is off");
  }
  if (const ForeignVariables* foreign = find_foreign(variable)) {
    return concat("read by ", foreign->reader.empty() ? "nothing" : foreign->reader, ": ",
                  foreign->note);
  }
  return variable.starts_with("MIOPEN_") ? "unknown; it does not affect Tilewave" : "";
}

void edit_config_file(std::string_view what, const ConfigEdit& change) {
  const Path path = ConfigFile::path();
  if (path.empty()) throw unsupported("there is no home folder, and TILEWAVE_CONFIG is not set");
  std::error_code ignored;
  const Path folder = std::filesystem::absolute(path, ignored).parent_path();
  std::filesystem::create_directories(folder, ignored);
  const os::FolderLock lock(folder);
  ConfigFile file = ConfigFile::load(path);
  if (!change(file)) return;
  if (file.text().size() > ConfigFile::kMostBytes) {
    throw invalid(what, ": the file would be larger than the limit of ",
                  format_bytes(ConfigFile::kMostBytes));
  }
  write_atomically(path, file.text());
}

Status config_list(const Words& /*none*/, const Options& options) {
  const Context& context = options.context;
  for (const Setting& setting : setting_registry()) {
    if (options.json) {
      print_record(setting, context);
    } else {
      fmt::print("{:<19} {:<18} {}\n", setting.name, printable(setting.print(context.settings())),
                 origin(setting, context));
    }
  }
  if (options.json) return Status::kOk;
  fmt::print("\nThe config file is {}\n", printable(ConfigFile::path().string()));
  print_variables(context.settings());
  return Status::kOk;
}

// Standard output has only the value, for scripts.
Status config_get(const Words& name, const Options& options) {
  const Setting& setting = find_setting(name[0]);
  if (options.json) {
    print_record(setting, options.context);
  } else {
    fmt::print("{}\n", printable(setting.print(options.context.settings())));
    complain(concat("origin: ", origin(setting, options.context)));
  }
  return Status::kOk;
}

Status config_set(const Words& name_and_value, const Options& options) {
  const std::string& first = name_and_value[0];
  const size_t sign = name_and_value.size() == 1 ? first.find('=') : std::string::npos;
  const Setting& setting = find_setting(first.substr(0, sign));
  if (name_and_value.size() == 1 && sign == std::string::npos) {
    throw invalid(setting.name, ": the value is missing");
  }
  const std::string value = name_and_value.size() == 1 ? first.substr(sign + 1) : name_and_value[1];
  check_value(setting, value);
  return edit(setting, options, [&](ConfigFile& file) { return file.set(setting, value), true; });
}

Status config_unset(const Words& name, const Options& options) {
  const Setting& setting = find_setting(name[0]);
  return edit(setting, options, [&](ConfigFile& file) { return file.unset(setting); });
}

Status config_reference(const Words& /*none*/, const Options& /*options*/) {
  fmt::print("| Setting | Default | Meaning | MIOpen's alias |\n|---|---|---|---|\n");
  for (const Setting& setting : setting_registry()) {
    std::string names;
    for (const Alias& alias : aliases()) {
      if (alias.setting == setting.name) names += concat(alias.variable, " ");
    }
    fmt::print("| `{}` | {} | {} | {} |\n", setting.name, as_code(setting.default_value),
               setting.help, as_code(names));
  }
  fmt::print("\n| Variables with no effect here | Read by | Note |\n|---|---|---|\n");
  for (const auto& [names, reader, note] : foreign_variables()) {
    fmt::print("| {} | {} | {} |\n", as_code(names), reader.empty() ? "Nothing" : reader, note);
  }
  return Status::kOk;
}

}  // namespace tw::cli
