#include "core/settings.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace tw {
namespace {

constexpr std::array<std::string_view, 4> kLogLevels = {"quiet", "error", "warning", "info"};

std::string keyword(std::string_view text) { return lower(trim(text)); }

void parse_device(Settings& settings, std::string_view text) {
  const std::string word = keyword(text);
  const bool gpu = word.starts_with("gpu:") && parse_integer(word.substr(4), "device") >= 0;
  if (word != "auto" && word != "cpu" && !gpu) {
    throw invalid("device: ", quote(text), " is not one of auto, cpu, gpu:N");
  }
  settings.device = word;
}

void parse_disable(Settings& settings, std::string_view text) {
  std::string list = lower(text);
  std::replace_if(list.begin(), list.end(), [](char c) { return c == ',' || c == ';'; }, ' ');
  const auto names = words(list);
  settings.disable.assign(names.begin(), names.end());
}

// A count of bytes, with an optional binary unit: 4096, 64K, 256MiB, 1 GB.
void parse_max_workspace(Settings& settings, std::string_view text) {
  const std::string word = keyword(text);
  const size_t digits = std::min(word.find_first_not_of("0123456789"), word.size());
  const std::string_view unit = trim(std::string_view(word).substr(digits));
  int shift = 0;
  for (const std::string_view prefix : {"", "k", "m", "g", "t"}) {
    if (digits > 0 && (unit == prefix || unit == concat(prefix, "b") ||
                       (shift > 0 && unit == concat(prefix, "ib")))) {
      const Index count = parse_integer(word.substr(0, digits), "max_workspace");
      if (count > (INT64_MAX >> shift)) break;
      settings.max_workspace = count << shift;
      return;
    }
    shift += 10;
  }
  throw invalid("max_workspace: ", quote(text), " is not a size such as 0, 4096 or 256MiB");
}

void parse_allow_tf32(Settings& settings, std::string_view text) {
  settings.allow_tf32 = keyword(text) == "auto"
                            ? std::nullopt
                            : std::optional(parse_switch(trim(text), "allow_tf32"));
}

void parse_threads(Settings& settings, std::string_view text) {
  const std::string word = keyword(text);
  const Index count = word == "auto" ? 0 : parse_integer(word, "threads");
  if (count < 0 || count > kMaxThreads) {
    throw invalid("threads: ", count, " is not between 0 (automatic) and ", kMaxThreads);
  }
  settings.threads = count;
}

void parse_log_level(Settings& settings, std::string_view text) {
  const auto* level = std::find(kLogLevels.begin(), kLogLevels.end(), keyword(text));
  if (level == kLogLevels.end()) {
    throw invalid("log_level: ", quote(text), " is not one of ", join(kLogLevels, ", "));
  }
  settings.log_level = static_cast<LogLevel>(level - kLogLevels.begin());
}

constexpr Setting kRegistry[] = {
    {"device", "choice", "Selection", "auto", "Where to run: auto, cpu or gpu:N.", parse_device,
     [](const Settings& s) { return s.device; }},
    {"solver", "name", "Selection", "auto",
     "Forces a solver or a family on the operations that have it; an error if it does not apply.",
     [](Settings& s, std::string_view text) {
       s.solver = trim(text).empty() ? "auto" : keyword(text);
     },
     [](const Settings& s) { return s.solver; }},
    {"disable", "list", "Selection", "",
     "Solvers or families to leave out, separated by commas. If none is left, the general one "
     "runs.",
     parse_disable, [](const Settings& s) { return join(s.disable, ","); }},
    {"max_workspace", "bytes", "Selection", "256MiB", "The most workspace that a plan may ask for.",
     parse_max_workspace, [](const Settings& s) { return concat(s.max_workspace); }},
    {"deterministic", "switch", "Selection", "off",
     "Requires bits that depend only on the problem and the device. The CPU solvers always give "
     "them.",
     [](Settings& s, std::string_view text) {
       s.deterministic = parse_switch(trim(text), "deterministic");
     },
     [](const Settings& s) { return concat(s.deterministic ? "on" : "off"); }},
    {"allow_tf32", "choice", "Selection", "auto",
     "Lets a GPU multiply fp32 in TF32, or as three bf16 products, where that is faster: on, off, "
     "or auto, which follows PyTorch for its tensors and is otherwise off.",
     parse_allow_tf32,
     [](const Settings& s) {
       return concat(!s.allow_tf32 ? "auto" : *s.allow_tf32 ? "on" : "off");
     }},
    {"threads", "integer", "CPU", "0",
     "The most threads that a call uses. 0 follows the host's pool or PyTorch, or else takes every "
     "core.",
     parse_threads, [](const Settings& s) { return concat(s.threads); }},
    {"cpu_isa", "choice", "CPU", "auto",
     "The instruction set: auto, baseline, avx2, avx512, avx512_bf16 or neon.",
     [](Settings& s, std::string_view text) { s.cpu_isa = keyword(text); },
     [](const Settings& s) { return s.cpu_isa; }},
    {"log_level", "choice", "Logging", "warning",
     "What goes to standard error: quiet, error, warning, or info, which adds each choice of "
     "solver.",
     parse_log_level,
     [](const Settings& s) { return concat(kLogLevels[static_cast<size_t>(s.log_level)]); }},
    {"log_problems", "path", "Logging", "",
     "A file that receives each distinct problem's line, ready for tilewave run.",
     [](Settings& s, std::string_view text) { s.log_problems = text; },
     [](const Settings& s) { return s.log_problems; }},
};

}  // namespace

std::string Setting::variable() const { return "TILEWAVE_" + upper(name); }

std::span<const Setting> setting_registry() { return kRegistry; }

const Setting& find_setting(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Setting& setting : kRegistry) {
    if (setting.name == name) return setting;
    names.push_back(setting.name);
  }
  throw invalid("unknown setting ", quote(name), "; the settings are ", join(names, ", "));
}

Settings default_settings() {
  Settings settings;
  for (const Setting& setting : kRegistry) setting.parse(settings, setting.default_value);
  return settings;
}

}  // namespace tw
