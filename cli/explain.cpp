#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "core/text.h"
#include "terminal.h"

namespace tw::cli {
namespace {

void print_explanation(const Job& job, const Selection& selection) {
  fmt::print("{}\n  from {}; count {}; {:.3g} GFLOP; device {} ({})\n", text(job.problem),
             job.place, job.count, flops(job.problem) / 1e9, selection.device,
             selection.architecture);
  for (const Candidate& candidate : selection.candidates) {
    fmt::print("  {} {:<18} {}", &candidate == selection.winner() ? '*' : ' ',
               candidate.solver->name, candidate.reason.empty() ? "chosen" : candidate.reason);
    if (const auto& configuration = candidate.configuration) {
      fmt::print(": {}, {} multiplies, about {:.3g} ms, workspace {}", configuration->name,
                 configuration->precision, candidate.estimated_ms(),
                 format_bytes(static_cast<double>(configuration->workspace)));
    }
    fmt::print("\n");
  }
}

}  // namespace

nlohmann::ordered_json job_record(const Job& job, const Selection& selection) {
  auto record = nlohmann::ordered_json::parse(selection.record());
  record["count"] = job.count;
  record["line"] = job.line;
  return record;
}

void print_json_line(const nlohmann::ordered_json& record) {
  fmt::print("{}\n", record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

Status explain(const Workload& workload, const Options& options) {
  for (const Job& job : workload.jobs) {
    const Selection selection = select_solver(job.problem, options.context);
    if (options.json) {
      print_json_line(job_record(job, selection));
    } else {
      print_explanation(job, selection);
    }
    if (!selection.winner()) complain(concat(job.place, ": ", selection.failure));
  }
  return workload.status;
}

}  // namespace tw::cli
