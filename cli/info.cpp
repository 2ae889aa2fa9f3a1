#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "core/text.h"
#include "cpu/instruction_sets.h"
#include "terminal.h"

namespace tw::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return concat(trim(line.substr(line.find(':') + 1)));
  }
  return "unknown model";
}

Json describe_cpu(const cpu::Device& device) {
  Json built = Json::array(), available = Json::array();
  for (const auto& set : cpu::instruction_sets()) {
    built.push_back(set.kernels->name);
    if (set.available) available.push_back(set.kernels->name);
  }
  return {{"model", cpu_model()},
          {"threads", device.threads.count()},
          {"isa", device.kernels->name},
          {"isas_built", built},
          {"isas_available", available}};
}

Json describe(const Context& context) {
  Json report = {{"version", TW_VERSION_TEXT}, {"cpu", describe_cpu(context.cpu())}};
  for (const Solver& solver : solver_list()) {
    report["solvers"].push_back({{"name", solver.name},
                                 {"op", solver.op},
                                 {"family", solver.family},
                                 {"general", solver.general}});
  }
  for (const Setting& setting : setting_registry()) {
    report["settings"].push_back({{"name", setting.name},
                                  {"value", setting.print(context.settings())},
                                  {"type", setting.type},
                                  {"group", setting.group},
                                  {"default", setting.default_value},
                                  {"help", setting.help}});
  }
  return report;
}

std::string plain(const Json& value) {
  if (value.is_array()) return join(value.get<std::vector<std::string>>(), ", ");
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

}  // namespace

Status info(const Options& options) {
  const Json report = describe(options.context);
  if (options.json) {
    print_json_line(report);
    return Status::kOk;
  }
  const Json& cpu = report["cpu"];
  fmt::print("Tilewave {}\n\nCPU: {}, {} threads\n", plain(report["version"]), plain(cpu["model"]),
             plain(cpu["threads"]));
  fmt::print("  instruction set in use: {}\n  available: {}\n  built: {}\n", plain(cpu["isa"]),
             plain(cpu["isas_available"]), plain(cpu["isas_built"]));
  fmt::print("GPU: this is a CPU-only build\n\nSolvers\n");
  for (const Json& solver : report["solvers"]) {
    fmt::print("  {:<10} {:<18} family {}{}\n", plain(solver["op"]), plain(solver["name"]),
               plain(solver["family"]), solver["general"].get<bool>() ? ", general" : "");
  }
  fmt::print("\nSettings\n");
  for (const Json& setting : report["settings"]) {
    fmt::print("  {:<14} {}\n", plain(setting["name"]), plain(setting["value"]));
  }
  return Status::kOk;
}

}  // namespace tw::cli
