#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "commands.h"
#include "core/error.h"
#include "select/testbed.h"
#include "terminal.h"
#include "trial.h"

namespace tw::cli {
namespace {

struct Outcome {
  Selection selection;
  std::optional<Trial> trial{};  // Absent if the problem could not run.
  std::string fault{};
};

Outcome attempt(const Job& job, const Options& options) {
  Outcome outcome{select_solver(job.problem, options.context)};
  try {
    Testbed::require_room(job.problem, outcome.selection.gpu);
    const Plan plan(job.problem, options.context);
    outcome.selection = plan.selection();
    outcome.trial = run_trial(plan, options.repeats, options.context.settings().threads);
    outcome.fault = outcome.trial->fault;
  } catch (const Error& error) {
    outcome.fault = error.what();
  } catch (const std::bad_alloc&) {
    outcome.fault = "out of memory";
  }
  return outcome;
}

double gflops(const Job& job, const Trial& trial) {
  return trial.ms > 0 ? flops(job.problem) / trial.ms / 1e6 : 0;
}

void print_record(const Job& job, const Outcome& outcome) {
  auto record = job_record(job, outcome.selection);
  for (const char* key : {"ms", "gflops", "error", "sampled"}) record[key] = nullptr;
  if (const auto& trial = outcome.trial) {
    record["ms"] = trial->ms;
    record["gflops"] = gflops(job, *trial);
    record["error"] = trial->error;
    record["sampled"] = trial->sampled;
  }
  record["ok"] = outcome.fault.empty();
  if (!outcome.fault.empty()) record["reason"] = outcome.fault;
  print_json_line(record);
}

constexpr std::string_view kRow = "{:>6} {:>10} {:>8} {:>8}  {:<8} {:<18} {}\n";

void print_row(const Job& job, const Outcome& outcome) {
  const Candidate* winner = outcome.selection.winner();
  const std::string_view solver = winner ? winner->solver->name : "-";
  if (const auto& trial = outcome.trial) {
    fmt::print(kRow, job.count, fmt::format("{:.3f}", trial->ms),
               fmt::format("{:.1f}", gflops(job, *trial)), fmt::format("{:.1e}", trial->error),
               outcome.fault.empty() ? "ok" : "WRONG", solver, text(job.problem));
  } else {
    fmt::print(kRow, job.count, "-", "-", "-", "not run", solver, text(job.problem));
  }
}

}  // namespace

Status run(const Workload& workload, const Options& options) {
  const auto& jobs = workload.jobs;
  if (jobs.empty()) return workload.status;
  if (!options.json)
    fmt::print(kRow, "count", "ms", "GFLOP/s", "error", "result", "solver", "problem");

  size_t right = 0, wrong = 0;
  double total_ms = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i];
    std::fflush(stdout);
    const Outcome outcome = [&] {
      const ProgressBar bar(static_cast<double>(i) / static_cast<double>(jobs.size()),
                            fmt::format("{}/{} {}", i + 1, jobs.size(), text(job.problem)));
      return attempt(job, options);
    }();
    (options.json ? print_record : print_row)(job, outcome);
    if (!outcome.fault.empty()) complain(concat(job.place, ": ", outcome.fault));
    if (!outcome.trial) continue;
    ++(outcome.fault.empty() ? right : wrong);
    total_ms += outcome.trial->ms * static_cast<double>(job.count);
  }
  if (!options.json) {
    fmt::print("\n{} right, {} wrong, {} not run; {:.1f} ms in all, counting repeats\n", right,
               wrong, jobs.size() - right - wrong, total_ms);
  }
  return std::max(workload.status, right == jobs.size() ? Status::kOk : Status::kFailed);
}

}  // namespace tw::cli
