// tilewave probe: the part of the doctor that loads a GPU's runtime and runs kernels, and so may
// crash. It reads a task, and answers as probes.h describes.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>

#include "commands.h"
#include "core/error.h"
#include "doctor/cases.h"
#include "doctor/probes.h"
#include "gpu/discovery.h"
#include "gpu/libraries.h"
#include "select/plan.h"
#include "select/testbed.h"

namespace tw::cli {
namespace {

void say(const char* kind, const Value& value) {
  fmt::print("\n{}{}", kProbeMark, json_line({{kind, value}}));
  std::fflush(stdout);
}

std::string first_line_of(const Path& path) {
  std::string line;
  std::getline(std::ifstream(path.c_str()), line);
  return concat(trim(line));
}

Value describe_runtime(const gpu::Runtime& runtime) {
  int number = 0;
  runtime.call(runtime.driver_version, &number);
  const bool hip = std::string_view(runtime.name()) == "HIP";
  const Path library = os::behind_links(runtime.path());
  return {{"runtime_version",
           hip ? concat(number / 10'000'000, ".", number / 100'000 % 100, ".", number % 100'000)
               : concat(number / 1000, ".", number / 10 % 100)},
          {"driver_version",
           first_line_of(hip ? "/sys/module/amdgpu/version" : "/sys/module/nvidia/version")},
          {"rocm_version", first_line_of(library.parent_path().parent_path() / ".info/version")}};
}

Value look_for(const char* stem) {
  std::string reason = "missing";
  for (const std::string& path : gpu::installed_libraries(stem)) {
    if (os::open_library(path)) return {{"found", true}, {"detail", gpu::loaded_library(stem)}};
    if (Path(path).has_parent_path()) reason = concat("did not load: ", os::library_error());
  }
  return {{"found", false}, {"detail", reason}};
}

void report_system() {
  Value gpus = describe_gpus();
  if (const auto& runtime = gpu::discover().runtime) gpus.update(describe_runtime(*runtime));
  say("facts", {{"gpu", gpus}});
}

void report_libraries() {
  const std::vector<const char*> on_linux = {"amdhip64",  "hsa-runtime64", "MIOpen", "rocblas",
                                             "hipblaslt", "rccl",          "cuda",   "sqlite3"},
                                 on_windows = {"amdhip64", "MIOpen", "rocblas", "nvcuda",
                                               "winsqlite3"};
  Value found;
  for (const char* stem : os::kIsWindows ? on_windows : on_linux) {
    found[stem] = look_for(stem);
    say("facts", {{"libraries", found}});
  }
}

// For each family of solvers, the types for which it offers to run some sample problem.
Value types_by_family(const AnyDevice& device) {
  std::vector<std::string> lines = {"conv input=1x16x9x9 weight=16x16x1x1",
                                    "conv input=1x16x9x9 weight=16x1x3x3 groups=16"};
  for (const Value& each : operator_cases()) lines.push_back(each["problem"]);
  Value families;
  for (const char* type : {"f32", "f16", "bf16", "e4m3"}) {
    for (const std::string& line : lines) {
      try {
        const Problem problem =
            parse_problem(concat(line.substr(0, line.find(" dtype=")), " dtype=", type));
        for (const Solver& solver : solver_list()) {
          if (!solver.serves(problem, device)) continue;
          if (solver.offer(problem, device, {}).configurations.empty()) continue;
          Value& types = families[concat(solver.family)];
          if (types.empty() || types.back() != type) types.push_back(type);
        }
      } catch (const Error&) {
        continue;  // The operation does not take this type.
      }
    }
  }
  return families;
}

void report_solvers(const Context& context) {
  Value on_devices = {{"cpu", types_by_family(context.cpu())}};
  say("facts", on_devices);
  for (const auto& device : gpu::discover().devices) {
    if (!device->why_unusable().empty()) continue;
    say("facts", {{concat("gpu:", device->index()), types_by_family(device.get())}});
  }
}

Value measure(const Value& each, const Context& context) {
  constexpr double kReferenceMultiplyAdds = 5e5;
  const Problem problem = parse_problem(text_of(each, "problem"));
  const Plan plan(problem, context);
  const Solver& solver = *plan.selection().winner()->solver;
  const Configuration& configuration = plan.configuration();
  Testbed testbed(
      problem, plan.selection().gpu,
      {.workspace = configuration.workspace, .constant = text_of(each, "data") == "constant"});
  testbed.run_afresh(configuration);
  reference::Comparison comparison;
  testbed.compare(kReferenceMultiplyAdds, comparison);

  const std::vector<float> values = testbed.sample(kMaxElements);
  const auto infinite = std::ranges::count_if(values, [](float x) { return std::isinf(x); });
  std::string fault =
      describe_fault(testbed.exactly_written(), comparison.error(),
                     reference::error_bound(problem, solver.family, configuration.precision));
  if (fault.empty() && infinite > 0) fault = "the output has infinite elements";
  return {{"status", fault.empty() ? "ok" : "wrong"},
          {"reason", fault},
          {"solver", solver.name},
          {"nan", std::ranges::count_if(values, [](float x) { return std::isnan(x); })},
          {"inf", infinite},
          {"largest_difference", comparison.output.largest()},
          {"error", comparison.error()}};
}

void run_cases(const Value& task, Context context) {
  const std::string device = text_of(task, "device");
  // No record is then read or written, and a faulty kernel shows, where it would be set aside.
  for (const auto& [setting, value] : {std::pair{"device", device.c_str()},
                                       {"deterministic", "on"},
                                       {"find_enforce", "none"},
                                       {"self_check", "off"},
                                       {"log_problems", ""}}) {
    context.set(setting, value);
  }
  const Value& cases = member(task, "cases");
  for (size_t i = 0; i < cases.size(); ++i) {
    const Value key = {device, i};
    if (std::count(member(task, "skip").begin(), member(task, "skip").end(), key) > 0) continue;
    say("start", key);
    try {
      say("result", measure(cases[i], context));
    } catch (const std::exception& error) {
      say("result", {{"status", "error"}, {"reason", error.what()}});
    }
  }
}

}  // namespace

Status probe(const Options& options) {
  const Value task = Value::parse(stdin, nullptr, false);
  const std::string kind = text_of(task, "task");
  if (kind == "system") {
    report_system();
  } else if (kind == "libraries") {
    report_libraries();
  } else if (kind == "solvers") {
    report_solvers(options.context);
  } else if (kind == "cases") {
    run_cases(task, options.context);
  } else {
    throw invalid("this command serves the doctor; run tilewave doctor");
  }
  say("done", true);
  return Status::kOk;
}

}  // namespace tw::cli
