#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "core/text.h"
#include "select/report.h"
#include "terminal.h"

namespace tw::cli {
namespace {

std::string describe_basis(const Selection& selection) {
  if (!selection.tuned) return "the estimates";
  const std::string time = fmt::format("{:.3g} ms", selection.tuned->ms);
  if (selection.basis == Basis::kSimilarRecord) {
    return concat("the record of a similar shape: ", printable(selection.tuned->problem));
  }
  return concat("its record in the ", selection.basis == Basis::kRecord ? "tuning" : "system",
                " database, of ", time);
}

void print_explanation(const Job& job, const Selection& selection) {
  fmt::print("{}\n  from {}; count {}; {:.3g} GFLOP; device {} ({})\n", text(job.problem),
             job.place, job.count, flops(job.problem) / 1e9, selection.device,
             selection.architecture);
  if (selection.winner()) fmt::print("  chosen by {}\n", describe_basis(selection));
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
  auto record = nlohmann::ordered_json::parse(report(selection));
  record["count"] = job.count;
  record["line"] = job.line;
  return record;
}

std::string json_line(const nlohmann::ordered_json& record) {
  return record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

void print_json_line(const nlohmann::ordered_json& record) { fmt::print("{}", json_line(record)); }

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
