#include "doctor/diagnosis.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/text.h"
#include "embedded.h"

namespace tw::cli {
namespace {

using enum Severity;

constexpr const char* kMoreTime =
    "Run tilewave doctor --seconds 300, in case it is only slow to start or to compile.";

// The first numbers of a version: 7.2.1 of 7.2.1rc3+abc.
std::vector<long> numbers_of(const std::string& version, size_t most) {
  std::vector<long> numbers;
  for (const char* at = version.c_str(); *at >= '0' && *at <= '9' && numbers.size() < most;) {
    char* end = nullptr;
    numbers.push_back(std::strtol(at, &end, 10));
    at = *end == '.' ? end + 1 : "";
  }
  return numbers;
}

std::string remedy_for(const std::string& library, const std::string& group) {
  if (library == "tilewave") {
    return "If no other finding explains it, send this report to Tilewave's developers. Its "
           "self-check sets a faulty GPU kernel aside, and device=cpu avoids the GPU.";
  }
  if (library == "xformers") return "Install Tilewave's xformers distribution in its place.";
  return group == "fp8" ? "Use tilewave.scaled_mm or tilewave.fp8, which run on every device."
                        : "Run the model with python -m tilewave, or try another PyTorch build.";
}

bool tilewave_passes(const Value& report, const Value& failed) {
  bool ran = false;
  for (const Value& result : report["checks"]) {
    if (result["library"] != "tilewave" || result["device"] != failed["device"] ||
        result["group"] != failed["group"]) {
      continue;
    }
    if (result["status"] != "ok") return false;
    ran = true;
  }
  return ran;
}

Finding about(const std::vector<const Value*>& alike, const Value& report) {
  const Value& first = *alike[0];
  const std::string library = first["library"], status = first["status"], group = first["group"];
  const std::map<std::string, const char*> verbs = {{"wrong", "gives wrong results for"},
                                                    {"error", "fails on"},
                                                    {"crashed", "crashes on"},
                                                    {"timed_out", "does not finish"},
                                                    {"unsupported", "cannot run"}};
  const bool is_ours = library == "tilewave";
  return {is_failure(first) ? kFailure : kNote,
          concat(library, "_", status),
          "",
          concat(display_name(library), " ", verbs.at(status), " ", group, " on ",
                 text_of(first, "device"), ", in ", alike.size(),
                 alike.size() == 1 ? " case." : " cases.",
                 !is_ours && tilewave_passes(report, first) ? " Tilewave gets them right." : ""),
          status == "timed_out" ? kMoreTime : remedy_for(library, group),
          concat(text_of(first, "problem"), first.contains("data") ? ", " : "",
                 text_of(first, "data"), ": ", text_of(first, "reason"))};
}

void judge_results(const Value& report, Findings& findings) {
  std::map<std::vector<std::string>, std::vector<const Value*>> groups;
  for (const char* list : {"operators", "checks"}) {
    for (const Value& result : report[list]) {
      if (!is_failure(result) && result["status"] != "unsupported") continue;
      std::vector<std::string> key;
      for (const char* part : {"library", "device", "group", "status"}) key.push_back(result[part]);
      groups[key].push_back(&result);
    }
  }
  for (const auto& [key, alike] : groups) findings.push_back(about(alike, report));
}

void judge_probe_faults(const Value& report, Findings& findings) {
  const std::map<std::string, std::pair<const char*, const char*>> subjects = {
      {"runtime", {"The GPU's runtime", "Install the driver and the runtime again, as a pair."}},
      {"libraries",
       {"A runtime library", "Install the first that the report does not list again."}},
      {"tilewave", {"Tilewave", "Send this report to Tilewave's developers."}},
      {"python",
       {"Python, or the tilewave package,", "Install it again, or name another --python."}},
      {"pytorch", {"PyTorch", "Install a PyTorch that was built for this GPU and its driver."}},
      {"xformers", {"xFormers", "Install one that matches PyTorch, or Tilewave's in its place."}}};
  for (const Value& fault : report["probe_faults"]) {
    const std::string probe = fault["probe"], status = fault["status"];
    const auto [subject, remedy] = subjects.at(probe);
    const bool late = status == "timed_out";
    findings.push_back({kFailure, concat(probe, "_", status), "",
                        concat(subject, late ? " hangs" : " fails", " as it loads or ends."),
                        late ? concat(kMoreTime, " ", remedy) : remedy, fault["reason"]});
  }
}

void judge_packages(const Value& report, Findings& findings) {
  const Value& packages = member(report["python"], "packages");
  if (member(member(packages, "torch"), "found") != true) {
    findings.push_back({kNote, "pytorch_missing", text_of(report["python"], "executable"),
                        packages.is_null()
                            ? "No working Python was found, so PyTorch was not tested."
                            : "This Python has no PyTorch, so it was not tested.",
                        "Activate your model's environment, or name its Python with --python."});
  }
  for (const auto& [name, package] : packages.items()) {
    if (package["shadowed"] == true) {
      findings.push_back({kWarning, "source_tree", name,
                          "The current folder holds a package of this name. Python started here "
                          "imports that one, which may lack its compiled parts.",
                          "Start Python in another folder."});
    } else if (package["source_tree"] == true) {
      findings.push_back({kNote, "source_tree", name,
                          "This runs from a source tree, whose compiled parts may be older than "
                          "its Python.",
                          "Build it again after each update, or install it with pip.",
                          package["path"]});
    }
  }
}

void judge_runtime(const Value& report, Findings& findings) {
  const Value &gpu = report["gpu"], &pytorch = report["pytorch"];
  for (const Value& device : member(gpu, "devices")) {
    if (device["reason"].is_null()) continue;
    findings.push_back({kFailure, "gpu_unusable", device["device"], "Tilewave cannot use this GPU.",
                        "Install a wheel, or build with this GPU in TILEWAVE_GPU_TARGETS.",
                        device["reason"]});
  }
  const std::string runtime = text_of(gpu, "runtime"), ours = text_of(gpu, "runtime_version");
  if (runtime.empty()) {
    if (gpu.is_null()) return;
    const bool pytorch_sees_one = !member(pytorch, "gpus").empty();
    findings.push_back({pytorch_sees_one ? kWarning : kNote, "no_gpu", "",
                        pytorch_sees_one ? "PyTorch sees a GPU, but the tilewave command does not."
                                         : "No GPU was found, so only the CPU was tested.",
                        "If there is one, activate PyTorch's environment or set ROCM_PATH. On "
                        "Linux, AMD's driver also needs you in the render and video groups.",
                        text_of(gpu, "reason")});
  }
  if (runtime.empty() || !pytorch.contains("version")) return;

  const std::string theirs = text_of(pytorch, lower(runtime));
  // A newer CUDA driver runs older programs, and so does an older one of the same major version.
  const bool differs = runtime == "HIP" ? numbers_of(ours, 2) != numbers_of(theirs, 2)
                                        : numbers_of(ours, 1) < numbers_of(theirs, 1);
  if (theirs.empty()) {
    findings.push_back(
        {kWarning, "pytorch_without_gpu", text_of(pytorch, "version"),
         concat("This PyTorch was not built for ", runtime, ", which the GPU needs."),
         "Install the build for this GPU."});
  } else if (differs) {
    findings.push_back({kWarning, "runtime_mismatch", text_of(gpu, "library"),
                        concat("The ", runtime, " runtime's version differs from PyTorch's."),
                        "Install versions that match, and keep the other one's folder off "
                        "LD_LIBRARY_PATH and PATH, so that a process loads only one.",
                        concat("the runtime is ", ours, ", and PyTorch was built for ", theirs)});
  }
}

// Every version that some part of the stack claims, by component.
std::multimap<std::string, std::string> versions_in(const Value& report) {
  const std::string pytorch = text_of(report["pytorch"], "version");
  const size_t suffix = pytorch.find("+rocm");
  std::multimap<std::string, std::string> versions = {
      {"ROCm", text_of(report["gpu"], "rocm_version")},
      {"ROCm", text_of(report["python"], "rocm_package")},
      {"ROCm", text_of(report["pytorch"], "rocm")},
      {"ROCm", suffix == std::string::npos ? "" : pytorch.substr(suffix + 5)}};
  for (const auto& [name, package] : member(report["python"], "packages").items()) {
    versions.emplace(name, text_of(package, "version"));
  }
  return versions;
}

void judge_versions(const Value& report, Findings& findings) {
  const auto versions = versions_in(report);
  for (const Value& fault : Value::parse(embedded_files().at("doctor/known_faults.json"))) {
    const auto is_faulty = [&](const auto& present) {
      return present.first == text_of(fault, "component") &&
             std::ranges::any_of(fault["versions"], [&](const Value& faulty) {
               const std::vector<long> numbers = numbers_of(faulty, 3);
               return numbers == numbers_of(present.second, numbers.size());
             });
    };
    const auto found = std::ranges::find_if(versions, is_faulty);
    if (found == versions.end()) continue;
    findings.push_back({kWarning, "known_bad_version", concat(found->first, " ", found->second),
                        fault["text"], fault["remedy"]});
  }
}

}  // namespace

bool is_failure(const Value& result) {
  const std::string status = text_of(result, "status");
  return status != "ok" && status != "unsupported" && status != "not_run";
}

std::string display_name(const std::string& library) {
  return library == "tilewave" ? "Tilewave" : library == "pytorch" ? "PyTorch" : "xFormers";
}

Findings diagnose(const Value& report) {
  Findings findings;
  for (const auto judge :
       {judge_probe_faults, judge_results, judge_runtime, judge_versions, judge_packages}) {
    judge(report, findings);
  }
  return findings;
}

}  // namespace tw::cli
