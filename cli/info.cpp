#include <fmt/format.h>

#include "commands.h"
#include "core/text.h"
#include "cpu/instruction_sets.h"
#include "gpu/code_objects.h"
#include "gpu/discovery.h"
#include "terminal.h"
#include "value.h"

namespace tw::cli {
namespace {

const char* fp8_support(const gpu::Device& device) {
  return device.has("matrix_e4m3") || device.has("matrix_e4m3fnuz") ? "native" : "conversion";
}

Value describe(const Context& context) {
  Value report = {
      {"version", TW_VERSION_TEXT}, {"cpu", describe_cpu(context.cpu())}, {"gpu", describe_gpus()}};
  for (const Solver& solver : solver_list()) {
    report["solvers"].push_back({{"name", solver.name},
                                 {"op", solver.op},
                                 {"family", solver.family},
                                 {"version", solver.version},
                                 {"general", solver.general}});
  }
  for (const Setting& setting : setting_registry()) {
    report["settings"].push_back({{"name", setting.name},
                                  {"value", setting.print(context.settings())},
                                  {"type", setting.type.name},
                                  {"group", setting.group},
                                  {"default", setting.default_value},
                                  {"help", setting.help}});
  }
  return report;
}

std::string plain(const Value& value) {
  if (value.is_array()) return join(value.get<std::vector<std::string>>(), ", ");
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

void print_gpus(const Value& gpu) {
  if (gpu["devices"].empty()) {
    fmt::print("GPU: none; {}\n", plain(gpu["reason"]));
  } else {
    fmt::print("GPU: through {} ({})\n", plain(gpu["runtime"]), plain(gpu["library"]));
  }
  for (const Value& device : gpu["devices"]) {
    fmt::print("  {}: {}, {}, {} compute units, {}\n", plain(device["device"]),
               plain(device["name"]), plain(device["architecture"]), plain(device["compute_units"]),
               format_bytes(device["memory"].get<double>()));
    if (device["reason"].is_null()) {
      fmt::print("    code for {}: {}\n", plain(device["target"]), plain(device["capabilities"]));
      fmt::print("    FP8: {}\n", plain(device["fp8"]));
    } else {
      fmt::print("    not usable: {}\n", plain(device["reason"]));
    }
  }
  if (!gpu["targets_built"].empty()) fmt::print("  built: {}\n", plain(gpu["targets_built"]));
}

}  // namespace

Value describe_cpu(const cpu::Device& device) {
  Value built = Value::array(), available = Value::array();
  for (const auto& set : cpu::instruction_sets()) {
    built.push_back(set.kernels->name);
    if (set.available) available.push_back(set.kernels->name);
  }
  return {{"model", cpu::model_name()},  {"threads", device.threads.count()},
          {"isa", device.kernels->name}, {"fp8", "conversion"},
          {"isas_built", built},         {"isas_available", available}};
}

Value describe_gpus() {
  const gpu::Discovery& found = gpu::discover();
  Value report = {{"targets_built", gpu::built_targets()}, {"devices", Value::array()}};
  report["runtime"] = found.runtime ? Value(found.runtime->name()) : Value();
  report["library"] = found.runtime ? Value(found.runtime->path()) : Value();
  report["reason"] = found.runtime ? Value() : Value(found.why_none);
  for (const auto& device : found.devices) {
    const gpu::DeviceProperties& properties = device->properties();
    const std::string reason = device->why_unusable();
    report["devices"].push_back({{"device", concat("gpu:", device->index())},
                                 {"name", properties.name},
                                 {"architecture", properties.architecture},
                                 {"compute_units", properties.compute_units},
                                 {"memory", properties.memory_bytes},
                                 {"target", reason.empty() ? Value(device->target()) : Value()},
                                 {"capabilities", device->capabilities()},
                                 {"fp8", reason.empty() ? Value(fp8_support(*device)) : Value()},
                                 {"reason", reason.empty() ? Value() : Value(reason)}});
  }
  return report;
}

Status info(const Options& options) {
  const Value report = describe(options.context);
  if (options.json) {
    print_json_line(report);
    return Status::kOk;
  }
  const Value& cpu = report["cpu"];
  fmt::print("Tilewave {}\n\nCPU: {}, {} threads\n", plain(report["version"]), plain(cpu["model"]),
             plain(cpu["threads"]));
  fmt::print("  instruction set in use: {}\n  available: {}\n  built: {}\n", plain(cpu["isa"]),
             plain(cpu["isas_available"]), plain(cpu["isas_built"]));
  fmt::print("  FP8: {}\n", plain(cpu["fp8"]));
  print_gpus(report["gpu"]);
  fmt::print("\nSolvers\n");
  for (const Value& solver : report["solvers"]) {
    fmt::print("  {:<15} {:<18} family {}{}\n", plain(solver["op"]), plain(solver["name"]),
               plain(solver["family"]), solver["general"].get<bool>() ? ", general" : "");
  }
  fmt::print("\nSettings\n");
  for (const Value& setting : report["settings"]) {
    fmt::print("  {:<19} {}\n", plain(setting["name"]), plain(setting["value"]));
  }
  return Status::kOk;
}

}  // namespace tw::cli
