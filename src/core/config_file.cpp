#include "core/config_file.h"

#include <algorithm>

#include "core/encoding.h"
#include "core/error.h"
#include "core/toml_values.h"

namespace tw {
namespace {

constexpr std::string_view kOwnTable = "tilewave";

std::string as_toml(const Setting& setting, std::string_view value) {
  Settings settings;
  setting.parse(settings, value);
  const std::string_view type = setting.type.name;
  std::string printed = setting.print(settings);
  if (type == "switch") return printed == "on" ? "true" : "false";
  if (type == "integer" || type == "number") return printed;
  // These two print as something else than the user wrote: 1GiB as a count, or ~ as a folder.
  if (type == "bytes") return toml_string(trim(value));
  if (type == "path") return toml_string(value);
  if (type != "list") return toml_string(printed);
  std::vector<std::string> items;
  for (const std::string_view item : split(printed, ',')) {
    if (!item.empty()) items.push_back(toml_string(item));
  }
  return concat("[", join(items, ", "), "]");
}

}  // namespace

Path ConfigFile::path() {
  const Path given = os::variable("TILEWAVE_CONFIG");
  return given.empty() ? user_config_path("tilewave/config.toml") : given;
}

ConfigFile ConfigFile::load(const Path& path) {
  return ConfigFile(read_small_file(path, kMostBytes).value_or(""));
}

ConfigFile::ConfigFile(std::string_view bytes) : text_(decode(bytes)) { parse(); }

void ConfigFile::parse() {
  entries_.clear();
  first_foreign_table_ = text_.size();
  std::string table;
  for (TomlCursor cursor(text_); !cursor.at_end();) {
    const TomlCursor start = cursor;
    Entry entry{.value = {}, .fault = {}, .line = cursor.line(), .begin = cursor.position()};
    if (cursor.take_line_ending()) continue;
    try {
      if (cursor.take('[')) {
        const std::string name = lower(cursor.key());
        if (!cursor.take(']') || !cursor.take_line_ending()) throw invalid("this is not TOML");
        table = name == kOwnTable ? "" : name + ".";
        if (!table.empty()) first_foreign_table_ = std::min(first_foreign_table_, entry.begin);
        continue;
      }
      const std::string key = cursor.key();
      if (!cursor.take('=')) throw invalid("this is not of the form name = value");
      entry.setting = &find_setting(table + key);
      entry.value = cursor.value();
      entry.value_end = cursor.position();
      if (!cursor.take_line_ending()) throw invalid("something follows the value");
    } catch (const Error& error) {
      entry.fault = concat(entry.setting ? concat(entry.setting->name, ": ") : "", error.what());
      entry.setting = nullptr;
      // Only this line is lost, even if its quote or bracket never closed.
      cursor = start;
      cursor.skip_line();
    }
    entry.end = cursor.position();
    entries_.push_back(std::move(entry));
  }
}

void ConfigFile::set(const Setting& setting, std::string_view value) {
  const std::string assignment = concat(setting.name, " = ", as_toml(setting, value));
  const auto first = std::ranges::find(entries_, &setting, &Entry::setting);
  if (first == entries_.end()) {
    const std::string ending = text_.find("\r\n") == std::string::npos ? "\n" : "\r\n";
    const size_t at = first_foreign_table_;
    const bool in_line = at > 0 && text_[at - 1] != '\n' && text_[at - 1] != '\r';
    text_.insert(at, concat(in_line ? ending : "", assignment, ending));
  } else {
    for (auto later = entries_.end() - 1; later != first; --later) {
      if (later->setting == &setting) text_.erase(later->begin, later->end - later->begin);
    }
    text_.replace(first->begin, first->value_end - first->begin, assignment);
  }
  parse();
}

bool ConfigFile::unset(const Setting& setting) {
  const size_t size = text_.size();
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    if (entry->setting == &setting) text_.erase(entry->begin, entry->end - entry->begin);
  }
  parse();
  return text_.size() < size;
}

}  // namespace tw
