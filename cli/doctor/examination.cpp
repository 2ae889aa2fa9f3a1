#include "doctor/examination.h"

#include <fmt/chrono.h>

#include <ctime>
#include <future>

#include "core/error.h"
#include "core/stopwatch.h"
#include "doctor/cases.h"
#include "doctor/diagnosis.h"
#include "doctor/environment.h"
#include "doctor/privacy.h"
#include "doctor/probes.h"
#include "embedded.h"
#include "gpu/code_objects.h"
#include "os.h"

namespace tw::cli {
namespace {

// Empty if there is none.
Path find_python(const Options& options) {
  const std::string named =
      options.python.empty() ? os::variable("TILEWAVE_PYTHON") : options.python;
  if (named.empty()) {
    const Path usual = os::find_program("python");
    return usual.empty() ? os::find_program("python3") : usual;
  }
  Path found = os::find_program(named);
  if (!found.empty()) return found;
  throw invalid(options.python.empty() ? "TILEWAVE_PYTHON" : "--python", ": ", quote(named),
                " is not a program");
}

// What the libraries would write to the user's folders goes to ours, and PyTorch runs unaided.
std::map<std::string, std::string> isolation(const Scratch& scratch) {
  std::map<std::string, std::string> variables = {
      {"TILEWAVE_ENABLE", ""},
      {"TILEWAVE_LOG_PROBLEMS", scratch.write("problems", "").string()},
      {"TILEWAVE_DEVICE", "auto"},
      {"PYTHONDONTWRITEBYTECODE", "1"},
      {"PYTHONIOENCODING", "utf-8"},
      {"PYTHONINSPECT", ""}};
  for (const char* name :
       {"MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "AMD_COMGR_CACHE_DIR", "CUDA_CACHE_PATH",
        "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH",
        "PYTORCH_TUNABLEOP_FILENAME", "TILEWAVE_DB_PATH"}) {
    variables[name] = (scratch / lower(name)).string();
  }
  return variables;
}

class Probes {
 public:
  explicit Probes(const Options& options) : options_(options), python_(find_python(options)) {}

  using Pending = std::future<ProbeReport>;

  Pending own(const Value& task) const {
    return start(own_command({"probe"}, options_.context), task);
  }

  Pending in_python(const char* task, const Value& cases = {}) const {
    if (python_.empty()) return std::async([] { return ProbeReport{}; });
    return start({{python_.string(), script_.string()}}, {{"task", task}, {"cases", cases}});
  }

 private:
  Pending start(os::Command command, const Value& task) const {
    command.variables = variables_;
    return std::async(std::launch::async, [this, command, task] {
      try {
        return run_probe(command, task, [this] { return clock_.seconds() > options_.seconds; });
      } catch (const std::exception& error) {
        return ProbeReport{.fault = Ending{.exit = {1, error.what()}}};
      }
    });
  }

  const Options& options_;
  Stopwatch clock_;
  Path python_;
  Scratch scratch_;
  Path script_ = scratch_.write("probe.py", embedded_files().at("doctor/probe.py"));
  std::map<std::string, std::string> variables_ = isolation(scratch_);
};

// A damaged wheel has none to give. The runtime's probe then reports the cause.
Value gpu_targets() {
  try {
    return gpu::built_targets();
  } catch (const Error&) {
    return Value::array();
  }
}

Value describe_build() {
  return {{"version", TW_VERSION_TEXT},
          {"compiler", __VERSION__},
          {"program", os::own_binary().string()},
          {"gpu_targets", gpu_targets()}};
}

Value changed_settings(const Context& context) {
  Value list = Value::array();
  for (const Setting& setting : setting_registry()) {
    if (context.origins(setting.name).back().layer == Layer::kDefault) continue;
    list.push_back({{"name", setting.name},
                    {"value", setting.print(context.settings())},
                    {"origin", origin(setting, context)}});
  }
  return list;
}

Value cases_for_tilewave() {
  Value cases = operator_cases();
  for (const Value& each : numerical_cases()) cases.push_back(each);
  return cases;
}

Value cases_for_xformers() {
  Value cases = Value::array();
  for (const Value& each : numerical_cases()) {
    if (each["group"] == "attention") cases.push_back(each);
  }
  return cases;
}

// Takes each probe's results and its fault into the report, and returns its facts.
Value collect(Probes::Pending& pending, const std::string& probe, Value& report) {
  const ProbeReport heard = pending.get();
  if (heard.fault) {
    report["probe_faults"].push_back({{"probe", probe},
                                      {"status", heard.fault->stopped ? "timed_out" : "crashed"},
                                      {"reason", last_words(*heard.fault)}});
  }
  for (const Value& result : heard.results) {
    Value entry = {{"library", probe}};
    entry.update(result);
    entry.erase("sizes");
    if (entry.contains("op")) entry["available"] = entry["status"] == "ok";
    report[entry.contains("op") ? "operators" : "checks"].push_back(entry);
  }
  return heard.facts;
}

}  // namespace

Value examine(const Options& options) {
  const Context& context = options.context;
  const Environment environment = own_environment();
  Value report = {{"time", fmt::format("{:%F %T} UTC", fmt::gmtime(std::time(nullptr)))},
                  {"os", os::system_name()},
                  {"cpu", describe_cpu(context.cpu())},
                  {"tilewave", describe_build()},
                  {"settings", changed_settings(context)},
                  {"environment", explain_variables(environment, context.settings())}};
  for (const char* list : {"operators", "checks", "probe_faults"}) report[list] = Value::array();

  const Probes probes(options);
  std::vector<Probes::Pending> on_devices;
  const auto test_on = [&](const Value& device) {
    on_devices.push_back(
        probes.own({{"task", "cases"}, {"device", device}, {"cases", cases_for_tilewave()}}));
  };
  test_on("cpu");
  auto system = probes.own({{"task", "system"}}), libraries = probes.own({{"task", "libraries"}});
  auto packages = probes.in_python("packages"),
       pytorch = probes.in_python("torch", numerical_cases()),
       xformers = probes.in_python("xformers", cases_for_xformers());

  const Value gpu = member(collect(system, "runtime", report), "gpu");
  for (const Value& device : member(gpu, "devices")) {
    if (device["reason"].is_null()) test_on(device["device"]);
  }
  for (Probes::Pending& each : on_devices) collect(each, "tilewave", report);
  const Value found = member(collect(libraries, "libraries", report), "libraries");
  const Value python = collect(packages, "python", report);
  const Value pytorch_facts = collect(pytorch, "pytorch", report);
  // A broken PyTorch also stops xFormers' probe, through no fault of xFormers.
  const Value faults = report["probe_faults"];
  if (!collect(xformers, "xformers", report).contains("pytorch_works") &&
      !pytorch_facts.contains("devices")) {
    report["probe_faults"] = faults;
  }
  report.update(
      {{"gpu", gpu}, {"libraries", found}, {"python", python}, {"pytorch", pytorch_facts}});

  Findings findings = diagnose(report);
  for (const Findings& more :
       {review_variables(environment, context.settings()), review_settings(context)}) {
    findings.insert(findings.end(), more.begin(), more.end());
  }
  report["findings"] = as_value(findings);
  report["ok"] = findings.empty() || report["findings"][0]["severity"] != "failure";
  hide_private_text(report, environment);
  return report;
}

}  // namespace tw::cli
