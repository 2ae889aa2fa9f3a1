#include "core/settings.h"

#include <algorithm>
#include <array>

#include "core/setting_types.h"

namespace tw {
namespace {

using namespace setting_types;
using S = Settings;

constexpr std::array<Text, 4> kLogLevels = {"quiet", "error", "warning", "info"};
constexpr std::array<Text, 8> kFindModes = {
    "", "normal", "fast", "hybrid", "", "dynamic_hybrid", "trust_verify", "trust_verify_full"};
constexpr std::array<Text, 6> kFindEnforcements = {
    "", "none", "db_update", "search", "search_db_update", "db_clean"};

void parse_device(Settings& settings, Text text, Text what) {
  const std::string word = keyword(text);
  const bool gpu = word.starts_with("gpu:") && parse_integer(word.substr(4), what) >= 0;
  if (word != "auto" && word != "cpu" && !gpu) {
    throw invalid(what, ": ", quote(text), " is not one of auto, cpu, gpu:N");
  }
  settings.device = word;
}

void parse_solver(Settings& settings, Text text, Text /*what*/) {
  settings.solver = trim(text).empty() ? "auto" : keyword(text);
}

void parse_threads(Settings& settings, Text text, Text what) {
  const std::string word = keyword(text);
  const Index count = word == "auto" ? 0 : parse_integer(word, what);
  if (count < 0 || count > kMaxThreads) {
    throw invalid(what, ": ", count, " is not between 0 (automatic) and ", kMaxThreads);
  }
  settings.threads = count;
}

void parse_cpu_isa(Settings& settings, Text text, Text /*what*/) {
  settings.cpu_isa = keyword(text);
}

std::string usual_db_path() { return user_cache_path("tilewave/tuning").string(); }

constexpr Setting kRegistry[] = {
    {"device",
     {"choice", parse_device, print_plainly<&S::device>},
     "Selection",
     "auto",
     "Where to run: auto, cpu or gpu:N."},
    {"solver",
     {"name", parse_solver, print_plainly<&S::solver>},
     "Selection",
     "auto",
     "Forces a solver or a family on the operations that have it; an error if it does not apply."},
    {"disable", kList<&S::disable>, "Selection", "",
     "Solvers or families to leave out, separated by commas. If none is left, the general one "
     "runs, with a warning."},
    {"max_workspace", kBytes<&S::max_workspace>, "Selection", "256MiB",
     "The most workspace that a plan may ask for, in bytes or with a binary unit. On a GPU, "
     "attention's backward pass takes 16 bytes a query and head besides."},
    {"deterministic", kSwitch<&S::deterministic>, "Selection", "off",
     "Gives bits that depend only on the problem and the device, by using no record and no "
     "search. PyTorch's deterministic switches turn it on."},
    {"allow_tf32", kSwitchOrAuto<&S::allow_tf32>, "Selection", "auto",
     "Lets a GPU multiply fp32 in TF32, or as three bf16 products, where that is faster: on, off, "
     "or auto, which follows PyTorch for its GPU tensors and is otherwise off."},
    {"self_check", kSwitch<&S::self_check>, "Selection", "on",
     "Checks each GPU kernel on small problems before its first use, and sets aside one that "
     "fails."},
    {"miopen_aliases", kSwitch<&S::miopen_aliases>, "Selection", "on",
     "Whether MIOpen's environment variables count as aliases of these settings."},

    {"find_mode", kChoice<&S::find_mode, kFindModes>, "Tuning", "fast",
     "When to time the candidates: normal (1), fast (2), hybrid (3), dynamic_hybrid (5), "
     "trust_verify (6) or trust_verify_full (7). fast times nothing."},
    {"find_enforce", kChoice<&S::find_enforce, kFindEnforcements>, "Tuning", "none",
     "Overrides the find mode: none (1), db_update (2), search (3), search_db_update (4) or "
     "db_clean (5)."},
    {"benchmark", kSwitchOrAuto<&S::benchmark>, "Tuning", "auto",
     "Unless find_mode is set, makes it hybrid, with one second for a search and none for a "
     "shape near a known one: on, off, or auto, which follows torch.backends.cudnn.benchmark."},
    {"tune_seconds", kSeconds<&S::tune_seconds>, "Tuning", "10",
     "The longest that the search for one problem may take."},
    {"search_cutoff", kSwitch<&S::search_cutoff>, "Tuning", "off",
     "Shortens a search, by leaving out candidates estimated at over twice the best, and "
     "dropping the slower ones sooner."},
    {"guess", kSwitch<&S::guess>, "Tuning", "on",
     "Whether the fast mode guesses for a problem that has no record. If off, it searches."},
    {"guess_from_similar", kSwitch<&S::guess_from_similar>, "Tuning", "on",
     "Whether a guess may follow the record of a similar shape. If off, it goes by the estimates."},
    {"force_guess", kSwitch<&S::force_guess>, "Tuning", "off",
     "Makes the two hybrid modes guess, not search, for a problem that has no record."},
    {"db_path", kPath<&S::db_path, usual_db_path>, "Tuning", "",
     "The folder of the tuning database. Empty means tilewave/tuning in XDG_CACHE_HOME, or else "
     "in ~/.cache or, on Windows, LOCALAPPDATA."},
    {"system_db_path", kPath<&S::system_db_path>, "Tuning", "",
     "The folder of a second database, which is only read, for problems that the first lacks."},

    {"threads",
     {"integer", parse_threads, print_plainly<&S::threads>},
     "CPU",
     "0",
     "The most threads that a call uses. 0 follows the host's pool or PyTorch, or else takes every "
     "core."},
    {"cpu_isa",
     {"choice", parse_cpu_isa, print_plainly<&S::cpu_isa>},
     "CPU",
     "auto",
     "The instruction set: baseline, avx2, avx512, avx512_bf16, neon, or auto for the best that "
     "the processor has."},

    {"log_level", kChoice<&S::log_level, kLogLevels>, "Logging", "warning",
     "What goes to standard error: quiet, error, warning, or info, which adds each choice of "
     "solver."},
    {"log_problems", kPath<&S::log_problems>, "Logging", "",
     "A file that receives each distinct problem's line, ready for tilewave run and tilewave "
     "tune. /dev/stderr is standard error."},
};

}  // namespace

std::string Setting::variable() const { return "TILEWAVE_" + upper(name); }

std::span<const Setting> setting_registry() { return kRegistry; }

const Setting& find_setting(std::string_view name) {
  std::string word = lower(name);
  std::ranges::replace(word, '-', '_');
  std::vector<std::string_view> names;
  for (const Setting& setting : kRegistry) {
    if (setting.name == word) return setting;
    names.push_back(setting.name);
  }
  throw invalid("unknown setting ", quote(name), "; the settings are ", join(names, ", "));
}

}  // namespace tw
