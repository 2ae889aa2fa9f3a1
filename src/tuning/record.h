// What the tuning database holds. docs/tuning.md describes each field.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/index.h"

namespace tw::tuning {

// The fastest configuration that a search found for a problem.
struct Record {
  static constexpr std::string_view kTable = "records";

  std::string hardware, problem;
  std::string limits;  // Words for what the settings kept out of the search.
  std::string solver;
  Index solver_version = 0;
  std::string configuration;
  std::string device, family, precision;
  Index workspace = 0;
  double ms = 0, untuned_ms = 0;
  double cut_short_at = 0;  // The seconds after which the search ended early, or zero.
  Index written = 0;
  std::string kind;  // These two follow from the problem, and index similar ones.
  double flops = 0;

  bool operator==(const Record&) const = default;

  // Calls visit(name, member) for each column.
  static void for_each_field(auto& r, const auto& visit) {
    visit("hardware", r.hardware);
    visit("problem", r.problem);
    visit("limits", r.limits);
    visit("solver", r.solver);
    visit("solver_version", r.solver_version);
    visit("configuration", r.configuration);
    visit("device", r.device);
    visit("family", r.family);
    visit("precision", r.precision);
    visit("workspace", r.workspace);
    visit("ms", r.ms);
    visit("untuned_ms", r.untuned_ms);
    visit("cut_short_at", r.cut_short_at);
    visit("written", r.written);
    visit("kind", r.kind);
    visit("flops", r.flops);
  }
};

// What the self-check found. A failure names every kernel of the run that it cannot clear.
struct Verdict {
  static constexpr std::string_view kTable = "verdicts";

  std::string hardware, software;
  std::string kernels;  // Separated by spaces.
  std::string fault;    // Empty if they passed.
  Index written = 0;

  static void for_each_field(auto& v, const auto& visit) {
    visit("hardware", v.hardware);
    visit("software", v.software);
    visit("kernels", v.kernels);
    visit("fault", v.fault);
    visit("written", v.written);
  }
};

struct Contents {
  std::vector<Record> records{};
  std::vector<Verdict> verdicts{};

  size_t size() const { return records.size() + verdicts.size(); }
  void append(const Contents& more) {
    records.insert(records.end(), more.records.begin(), more.records.end());
    verdicts.insert(verdicts.end(), more.verdicts.begin(), more.verdicts.end());
  }
};

}  // namespace tw::tuning
