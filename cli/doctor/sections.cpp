#include "doctor/sections.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "doctor/diagnosis.h"

namespace tw::cli {
namespace {

Value cell(const std::string& text, const std::string& code = "", bool bad = false) {
  return {{"text", text}, {"code", code}, {"bad", bad}};
}

std::string plain(const Value& value) {
  if (!value.is_array())
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
  return join(value.get<std::vector<std::string>>(), ", ");
}

Value code(const Value& value, const char* otherwise = "none") {
  const std::string text = plain(value);
  return cell(text.empty() ? otherwise : "", text);
}

struct Table {
  std::string title;
  std::vector<std::string> columns;
  Value rows = Value::array();

  void add(const std::vector<Value>& cells) { rows.push_back(cells); }
  void add(const std::string& label, const Value& value) { add({cell(label), value}); }
};

Table system_table(const Value& report) {
  Table table{"System", {"Part", "Found"}};
  const Value &cpu = report["cpu"], &gpu = report["gpu"];
  table.add("Time", cell(report["time"]));
  table.add("OS", code(report["os"]));
  table.add("CPU", cell(concat(plain(cpu["threads"]), " threads of"), cpu["model"]));
  table.add("Instruction sets", code(cpu["isas_available"]));
  table.add("Instruction set in use", code(cpu["isa"]));
  if (member(gpu, "runtime").is_null()) {
    table.add("GPU", cell(gpu.is_null() ? "unknown" : "none:", text_of(gpu, "reason")));
    return table;
  }
  table.add(concat(text_of(gpu, "runtime"), " runtime"), code(member(gpu, "runtime_version")));
  table.add("Its library", code(gpu["library"]));
  table.add("Kernel driver", code(member(gpu, "driver_version"), "has no version of its own"));
  if (gpu["runtime"] == "HIP") table.add("ROCm", code(member(gpu, "rocm_version"), "unknown"));
  return table;
}

Table gpu_table(const Value& report) {
  Table table{"GPUs",
              {"Device", "Name", "Architecture", "Memory", "Compute units", "Matrix instructions",
               "FP8", "TF32", "2:4"}};
  for (const Value& device : member(report["gpu"], "devices")) {
    const std::string all = plain(device["capabilities"]);
    const auto has = [&](const char* word) { return all.find(word) != std::string::npos; };
    const auto native = [&](const char* word) {
      return cell(all.empty() ? "unknown" : has(word) ? "native" : "no instruction");
    };
    table.add({cell(device["device"]), code(device["name"]), code(device["architecture"]),
               cell(format_bytes(device["memory"])), cell(plain(device["compute_units"])),
               cell(has("wmma")      ? "WMMA"
                    : has("mfma")    ? "MFMA"
                    : has("matrix_") ? "MMA"
                                     : "none"),
               native("matrix_e4m3"), native("matrix_tf32"), native("matrix_sparse")});
  }
  return table;
}

Table software_table(const Value& report) {
  Table table{"Software", {"Part", "Version", "Where"}};
  const Value &build = report["tilewave"], &python = report["python"], &pytorch = report["pytorch"];
  table.add({cell("Tilewave"), code(build["version"]), code(build["program"])});
  table.add({cell("Its compiler"), code(build["compiler"]), cell("")});
  table.add({cell("Its GPU code"), code(build["gpu_targets"]), cell("")});
  table.add({cell("Python"), code(member(python, "version"), "missing"),
             code(member(python, "executable"), "")});
  for (const auto& [name, package] : member(python, "packages").items()) {
    table.add({cell(name),
               code(package["version"], package["found"] == true ? "unknown" : "missing"),
               code(package["path"], "")});
  }
  if (pytorch.contains("version")) {
    table.add({cell("PyTorch's HIP"), code(pytorch["hip"]), cell("")});
    table.add({cell("PyTorch's CUDA"), code(pytorch["cuda"]), cell("")});
  }
  if (pytorch.contains("gpus"))
    table.add({cell("PyTorch's GPUs"), code(pytorch["gpus"]), cell("")});
  return table;
}

Table configuration_table(const Value& report) {
  Table table{"PyTorch's build", {"Configuration"}};
  const std::string lines = text_of(report["pytorch"], "configuration");
  for (const std::string_view line : split(lines, '\n')) {
    if (!trim(line).empty()) table.add(std::vector{code(trim(line))});
  }
  return table;
}

Table library_table(const Value& report) {
  Table table{"Runtime libraries", {"Library", "Found"}};
  for (const auto& [stem, library] : report["libraries"].items()) {
    table.add(stem, library["detail"] == "missing" ? cell("missing") : code(library["detail"]));
  }
  for (const Value& path : member(report["pytorch"], "loaded")) {
    table.add("Loaded by PyTorch", code(path));
  }
  return table;
}

Table settings_table(const Value& report) {
  Table table{"Settings that are not defaults", {"Setting", "Value", "From"}};
  for (const Value& each : report["settings"]) {
    table.add({code(each["name"]), code(each["value"], "empty"), code(each["origin"])});
  }
  return table;
}

Table environment_table(const Value& report) {
  Table table{"Environment", {"Variable", "Value", "Meaning"}};
  for (const Value& each : report["environment"]) {
    table.add({code(each["name"]), code(each["value"], "empty"), cell(each["meaning"])});
  }
  return table;
}

std::string status_of(const Value& result) {
  std::string status = result["status"];
  std::ranges::replace(status, '_', ' ');
  return status;
}

Value operator_cell(const std::vector<Value>& results) {
  const Value& result = results[0];
  if (result["status"] == "ok") return cell("available");
  return cell(concat("unavailable, ", status_of(result)), text_of(result, "reason"),
              is_failure(result));
}

// Constant and random data together. A reason is in the findings, once for its whole group.
Value check_cell(const std::vector<Value>& results) {
  const Value* worst = results.data();
  Index nan = 0, inf = 0;
  double largest = 0;
  for (const Value& result : results) {
    if (!is_failure(*worst) && result["status"] != "ok") worst = &result;
    if (!result.contains("nan")) continue;
    nan += result["nan"].get<Index>();
    inf += result["inf"].get<Index>();
    largest = std::max(largest, result["largest_difference"].get<double>());
  }
  std::string text = status_of(*worst);
  if (worst->contains("nan")) text += fmt::format(": {} NaN, {} Inf, {:.1e}", nan, inf, largest);
  return cell(text, "", is_failure(*worst));
}

// A row for each check, and a column for each value of `across`.
Table pivot(const std::string& title, const std::vector<Value>& results, const char* across,
            Value (*summarise)(const std::vector<Value>&)) {
  Value grid = Value::object(), columns = Value::object();
  for (const Value& result : results) {
    const std::string label = concat(text_of(result, "check"), " ", text_of(result, "dtype"));
    grid[concat(trim(label))][text_of(result, across)].push_back(result);
    columns[text_of(result, across)] = true;
  }
  Table table{title, {"Check"}};
  for (const auto& [name, present] : columns.items()) {
    table.columns.push_back(std::string_view(across) == "library" ? display_name(name) : name);
  }
  for (const auto& [label, row] : grid.items()) {
    std::vector<Value> cells = {cell(label)};
    for (const auto& [name, present] : columns.items()) {
      cells.push_back(row.contains(name) ? summarise(row[name]) : cell(""));
    }
    table.add(cells);
  }
  return table;
}

Table findings_table(const Value& report) {
  Table table{"Findings", {"Kind", "Finding", "Seen", "Remedy"}};
  for (const Value& each : report["findings"]) {
    const std::string subject = each["subject"], evidence = each["evidence"];
    table.add({cell(each["severity"], "", each["severity"] == "failure"), cell(each["text"]),
               cell("", concat(subject, subject.empty() || evidence.empty() ? "" : ": ", evidence)),
               cell(each["remedy"])});
  }
  if (table.rows.empty()) table.add({cell("none"), cell("All is well."), cell(""), cell("")});
  return table;
}

}  // namespace

Value sections_of(const Value& report) {
  std::vector<Table> tables;
  for (const auto make : {system_table, gpu_table, software_table, configuration_table,
                          library_table, settings_table, environment_table}) {
    tables.push_back(make(report));
  }
  tables.push_back(pivot("Tilewave's operators", report["operators"], "device", operator_cell));
  Value by_device = Value::object();
  for (const Value& result : report["checks"])
    by_device[text_of(result, "device")].push_back(result);
  for (const auto& [device, results] : by_device.items()) {
    tables.push_back(pivot(concat("Results on ", device, ", and largest difference from float64"),
                           results, "library", check_cell));
  }
  tables.push_back(findings_table(report));

  Value sections = Value::array();
  for (const auto& [title, columns, rows] : tables) {
    if (!rows.empty()) sections.push_back({{"title", title}, {"columns", columns}, {"rows", rows}});
  }
  return sections;
}

}  // namespace tw::cli
