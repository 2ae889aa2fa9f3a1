#include "doctor/environment.h"

#include <algorithm>

#include "commands.h"
#include "core/error.h"
#include "core/variables.h"
#include "cpu/instruction_sets.h"
#include "os.h"

namespace tw::cli {
namespace {

using enum Severity;

// Tilewave's variables and the help of each.
const std::map<std::string, std::string>& own_variables() {
  static const auto all = [] {
    std::map<std::string, std::string> made = {
        {"TILEWAVE_CONFIG", "The config file."},
        {"TILEWAVE_ENABLE", "Routes a PyTorch program's operations through Tilewave."},
        {"TILEWAVE_PYTHON", "The Python whose packages the doctor tests."}};
    for (const Setting& setting : setting_registry()) made[setting.variable()] = setting.help;
    return made;
  }();
  return all;
}

// Whom a variable that we do not know belongs to, by its first word. Empty for no one of concern.
std::string_view owner_of(std::string_view name) {
  static const std::map<std::string_view, std::string_view> owners = {
      {"TILEWAVE", "Tilewave"},
      {"MIOPEN", "MIOpen"},
      {"ROCBLAS", "rocBLAS"},
      {"HIPBLASLT", "hipBLASLt"},
      {"HIP", "HIP"},
      {"AMD", "HIP"},
      {"HSA", "ROCm's runtime"},
      {"ROCR", "ROCm's runtime"},
      {"ROCM", "ROCm"},
      {"CUDA", "CUDA"},
      {"PYTORCH", "PyTorch"},
      {"TORCH", "PyTorch"},
      {"XFORMERS", "xFormers"},
      {"TRITON", "Triton"},
      {"NVTE", "Transformer Engine"},
      {"NCCL", "NCCL or RCCL"},
      {"RCCL", "RCCL"},
      {"OMP", "OpenMP"}};
  const auto found = owners.find(name.substr(0, name.find('_')));
  return found == owners.end() ? "" : found->second;
}

// A slip adds a letter, drops one, changes one or exchanges two.
bool within_slips(std::string_view a, std::string_view b, size_t slips) {
  while (!a.empty() && !b.empty() && a[0] == b[0]) a.remove_prefix(1), b.remove_prefix(1);
  if (a.empty() || b.empty()) return a.size() + b.size() <= slips;
  const auto after = [&](size_t of_a, size_t of_b) {
    return within_slips(a.substr(of_a), b.substr(of_b), slips - 1);
  };
  const bool exchanged = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0];
  return slips > 0 && (after(1, 0) || after(0, 1) || after(1, 1) || (exchanged && after(2, 2)));
}

// What the name probably should be. Empty if it is right, or is like no other.
std::string likely_name(const std::string& name) {
  const ForeignVariables* foreign = find_foreign(name);
  const bool is_listed = foreign && std::ranges::count(words(foreign->names), name) > 0;
  if (is_listed || own_variables().contains(name) || find_known(name)) return "";
  std::vector<std::string_view> others;
  for (const auto& [other, help] : own_variables()) others.push_back(other);
  // MIOpen has hundreds of real switches for single solvers, a letter or two from one another.
  for (const KnownVariable& other : known_variables()) {
    if (!foreign || other.family.empty()) others.push_back(other.name);
  }
  constexpr size_t kMostSlips = 2, kLettersForASlip = 10;
  const std::string typed = upper(name);
  for (size_t slips = 0; slips <= kMostSlips; ++slips) {
    for (const std::string_view other : others) {
      if (slips * kLettersForASlip > other.size()) continue;
      if (within_slips(typed, other, slips)) return concat(other);
    }
  }
  return "";
}

std::string explanation(const std::string& name, const Settings& settings) {
  if (own_variables().contains(name)) return own_variables().at(name);
  if (const std::string likely = likely_name(name); !likely.empty()) {
    return concat("Unknown, and probably meant as ", likely, ".");
  }
  std::string ours = meaning(name, settings);
  if (!ours.empty()) ours = concat(upper(ours.substr(0, 1)), ours.substr(1), ".");
  if (const KnownVariable* known = find_known(name)) {
    return concat(trim(concat(known->help, " ", ours)));
  }
  if (!ours.empty() || owner_of(name).empty()) return ours;
  if (owner_of(name) == "Tilewave") return "Tilewave has no such variable.";
  return concat("By its name it is for ", owner_of(name), ". Tilewave does not read it.");
}

// How the setting slows Tilewave when it has this value. Empty if it does not.
std::string slowdown(const Setting& setting, std::string_view value) {
  constexpr Index kSmallWorkspace = 16 << 20;
  Settings s;
  setting.parse(s, value);
  const std::string_view name = setting.name;
  if (name == "disable" && !s.disable.empty()) {
    return concat("keeps Tilewave from using ", join(s.disable, ", "), " where that is fastest");
  }
  if (name == "solver" && s.solver != "auto") {
    return "forces one solver on Tilewave, which is slow for some problems and fails for others";
  }
  if (name == "max_workspace" && s.max_workspace < kSmallWorkspace) {
    return "leaves Tilewave too little workspace for some of its fastest methods";
  }
  if (name == "cpu_isa" && &cpu::find_kernels(s.cpu_isa) != &cpu::find_kernels("auto")) {
    return "keeps Tilewave from this processor's best instructions";
  }
  if ((name == "find_mode" && s.find_mode == FindMode::kNormal) ||
      (name == "find_enforce" && s.find_enforce == FindEnforce::kSearchDbUpdate)) {
    return "makes Tilewave time its solvers for every shape, again in each process";
  }
  if (name == "find_enforce" && s.find_enforce == FindEnforce::kDbClean) {
    return "makes Tilewave delete the tuning record of each problem that it meets";
  }
  return "";
}

std::string slowdown_by_alias(const std::string& name, const std::string& value) {
  const Alias* alias = find_alias(name);
  try {
    const auto translated = alias ? alias->translate(trim(value), alias->setting) : std::nullopt;
    return translated ? slowdown(find_setting(alias->setting), *translated) : "";
  } catch (const Error&) {
    return "";  // A bad value has a finding of its own.
  }
}

void review_name(const std::string& name, Findings& findings) {
  const ForeignVariables* foreign = find_foreign(name);
  if (const std::string likely = likely_name(name); !likely.empty()) {
    findings.push_back({kWarning, "misspelt_variable", name, "This looks misspelt.",
                        concat("The likely name is ", likely, ".")});
  } else if (foreign && foreign->reader.empty()) {
    findings.push_back({kWarning, "unread_variable", name, "Nothing reads this variable.",
                        concat("Unset it; ", foreign->note, ".")});
  } else if (owner_of(name) == "Tilewave" && !own_variables().contains(name)) {
    findings.push_back({kWarning, "unread_variable", name, "Nothing reads this variable.",
                        "Unset it; tilewave config list shows the settings."});
  }
}

void review_value(const KnownVariable& known, const Environment& environment,
                  const Settings& settings, Findings& findings) {
  const std::string &name = known.name, &value = environment.at(name);
  const std::string subject = concat(name, "=", value);
  const auto warn = [&](const char* id, const std::string& text, const std::string& remedy) {
    findings.push_back({kWarning, id, subject, text, remedy});
  };
  if (const std::string fault = known.why_invalid(value); !fault.empty()) {
    return warn("bad_value", "This value is not valid.", fault);
  }
  const bool off = trim(value).empty() || !switch_in(environment, name).value_or(true);
  if (!known.needs.empty() && !off && !known.why_inert(environment).empty()) {
    findings.push_back({kNote, "inert_variable", subject, "This has no effect by itself.",
                        concat("Set ", known.needs, "=1, or unset it.")});
  }
  if (const std::string harm = slowdown_by_alias(name, value);
      !harm.empty() && settings.miopen_aliases) {
    warn("slows_tilewave", concat("This workaround for MIOpen also ", harm, "."),
         "Unset it, or set TILEWAVE_MIOPEN_ALIASES=off to keep it for MIOpen alone.");
  }
  if (!off && (name.ends_with("_LAUNCH_BLOCKING") || name == "AMD_SERIALIZE_KERNEL")) {
    warn("slows_tilewave", "This makes every library wait for each kernel.",
         "Unset it, unless you are looking for a kernel that fails.");
  }
  const bool removes_last_resort =
      name == "MIOPEN_DEBUG_CONV_DIRECT" || name.starts_with("MIOPEN_DEBUG_CONV_DIRECT_NAIVE_");
  if (removes_last_resort ? off : name == "MIOPEN_DEBUG_FIND_ONLY_SOLVER" && !off) {
    warn("miopen_no_solver",
         "This rules out MIOpen's kernels of last resort. A convolution that nothing else takes, "
         "as is common in 3-D, then fails with \"No suitable algorithm\".",
         "Unset it. If those kernels are too slow, run the model with python -m tilewave.");
  }
  if (name == "HSA_OVERRIDE_GFX_VERSION" && !off) {
    warn("architecture_override",
         "The GPU claims another architecture, so every library loads code that was built for "
         "that one. It may be slower, crash or give NaN.",
         "Unset it, unless your PyTorch has no code for the real one. Tilewave needs no override.");
  }
}

// Empty if it can be written, or made.
std::string why_unwritable(const std::string& folder) {
  if (folder.empty()) return "There is no home folder to keep it in.";
  std::error_code ignored;
  Path nearest = std::filesystem::absolute(Path(folder), ignored);
  while (!std::filesystem::exists(nearest, ignored) && nearest.has_relative_path()) {
    nearest = nearest.parent_path();
  }
  if (!std::filesystem::is_directory(nearest, ignored)) return "A file is in the folder's way.";
  return os::can_write_in(nearest) ? "" : "This user may not write there.";
}

}  // namespace

Value explain_variables(const Environment& environment, const Settings& settings) {
  Value list = Value::array();
  for (const auto& [name, value] : environment) {
    const std::string text = explanation(name, settings);
    if (!text.empty()) list.push_back({{"name", name}, {"value", value}, {"meaning", text}});
  }
  return list;
}

Findings review_variables(const Environment& environment, const Settings& settings) {
  Findings findings;
  for (const auto& [name, value] : environment) {
    review_name(name, findings);
    if (const auto* known = find_known(name)) review_value(*known, environment, settings, findings);
  }
  if (std::ranges::none_of(aliases(), [&](const Alias& alias) {
        return alias.setting == "disable" &&
               switch_in(environment, concat(alias.variable)).value_or(true);
      })) {
    findings.push_back({kWarning, "miopen_no_solver", "MIOPEN_DEBUG_CONV_*",
                        "All five families are off, so MIOpen can run no convolution at all.",
                        "Unset them."});
  }
  return findings;
}

Findings review_settings(const Context& context) {
  Findings findings;
  for (const std::string& warning : context.warnings()) {
    findings.push_back({kWarning, "ignored_setting", "", "Tilewave ignores a faulty setting.",
                        "Correct it or remove it.", warning});
  }
  for (const Setting& setting : setting_registry()) {
    const Assignment first = context.origins(setting.name).front();
    const std::string harm = slowdown(setting, first.value);
    if (harm.empty() || first.layer == Layer::kAlias) continue;
    findings.push_back({kWarning, "slows_tilewave", concat(setting.name, "=", first.value),
                        concat("This setting ", harm, "."), "Remove it, unless you need it.",
                        origin(setting, context)});
  }
  const std::string& database = context.settings().db_path;
  if (const std::string cause = why_unwritable(database); !cause.empty()) {
    findings.push_back({kWarning, "unwritable_database", database,
                        concat("The tuning database cannot be written, so each process repeats "
                               "its searches and self-checks. ",
                               cause),
                        "Set db_path, or TILEWAVE_DB_PATH, to a folder that you can write."});
  }
  return findings;
}

}  // namespace tw::cli
