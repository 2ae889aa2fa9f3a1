#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "select/search.h"
#include "terminal.h"

namespace tw::cli {
namespace {

// Each record is stored as it is found, and a write that is cut off leaves the database whole.
extern "C" void stop_tuning(int signal) {
  constexpr char kMessage[] = "\ntilewave: stopped; the same command goes on from here\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage, sizeof kMessage - 1);
  _exit(128 + signal);
}

bool is_done(const Selection& selection, const Settings& settings) {
  if (settings.find_enforce == FindEnforce::kDbUpdate ||
      settings.find_enforce == FindEnforce::kSearchDbUpdate || selection.basis != Basis::kRecord) {
    return false;
  }
  const double ran_out = selection.tuned->cut_short_at;
  return ran_out == 0 || ran_out >= settings.tune_seconds;
}

struct Outcome {
  Selection selection;
  std::string fault{};
  bool skipped = false;  // It was tuned before.
  std::vector<Timing> timings{};
};

Outcome tune_one(const Problem& problem, const Context& context) {
  Outcome outcome{select_solver(problem, context)};
  Selection& selection = outcome.selection;
  outcome.fault = selection.failure;
  if (!selection.winner()) return outcome;
  outcome.skipped = is_done(selection, context.settings());
  if (outcome.skipped || !has_output(problem)) return outcome;
  try {
    const SearchResult result = search(selection, context, {context.settings().tune_seconds});
    outcome.fault = result.why_not;
    outcome.timings = result.timings;
    if (outcome.fault.empty() && !result.stored) outcome.fault = "the record could not be stored";
  } catch (const Error& error) {
    outcome.fault = error.what();
  }
  return outcome;
}

const tuning::Record* own_record(const Selection& selection) {
  return selection.basis >= Basis::kRecord ? &*selection.tuned : nullptr;
}

double gain(double untuned_ms, double ms) { return ms > 0 ? untuned_ms / ms : 1; }

void print_record(const Job& job, const Outcome& outcome) {
  auto json = job_record(job, outcome.selection);
  for (const char* key : {"ms", "untuned_ms", "gain"}) json[key] = nullptr;
  if (const tuning::Record* record = own_record(outcome.selection)) {
    json["ms"] = record->ms;
    json["untuned_ms"] = record->untuned_ms;
    json["gain"] = gain(record->untuned_ms, record->ms);
  }
  json["timings"] = nlohmann::ordered_json::array();
  for (const auto& [solver, configuration, ms] : outcome.timings) {
    json["timings"].push_back({{"solver", solver}, {"configuration", configuration}, {"ms", ms}});
  }
  json["ok"] = outcome.fault.empty();
  if (!outcome.fault.empty()) json["reason"] = outcome.fault;
  print_json_line(json);
}

constexpr std::string_view kRow = "{:>11} {:>10} {:>10} {:>7}  {:<10} {:<18} {}\n";

void print_row(const std::string& progress, const Job& job, const Outcome& outcome) {
  const tuning::Record* record = own_record(outcome.selection);
  if (!record)
    return fmt::print(kRow, progress, "-", "-", "-", "not tuned", "-", text(job.problem));
  const char* state = outcome.skipped ? "known" : record->cut_short_at > 0 ? "cut short" : "tuned";
  fmt::print(kRow, progress, fmt::format("{:.3f}", record->untuned_ms),
             fmt::format("{:.3f}", record->ms),
             fmt::format("{:.2f}x", gain(record->untuned_ms, record->ms)), state, record->solver,
             text(job.problem));
}

}  // namespace

Status tune(const Workload& workload, const Options& options) {
  const auto& jobs = workload.jobs;
  if (jobs.empty()) return workload.status;
  std::signal(SIGINT, stop_tuning);
  // The records are for the calls that do read them.
  Context context = options.context;
  context.set("deterministic", "off");
  if (!options.json) {
    fmt::print(kRow, "", "untuned ms", "tuned ms", "gain", "record", "solver", "problem");
  }

  size_t known = 0, failed = 0;
  double untuned_ms = 0, ms = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i];
    const std::string progress = fmt::format("{}/{}", i + 1, jobs.size());
    std::fflush(stdout);
    const Outcome outcome = [&] {
      const ProgressBar bar(static_cast<double>(i) / static_cast<double>(jobs.size()),
                            concat(progress, " ", text(job.problem)));
      return tune_one(job.problem, context);
    }();
    options.json ? print_record(job, outcome) : print_row(progress, job, outcome);
    if (!outcome.fault.empty()) complain(concat(job.place, ": ", outcome.fault));
    known += outcome.skipped ? 1 : 0;
    failed += outcome.fault.empty() ? 0 : 1;
    if (const tuning::Record* record = own_record(outcome.selection)) {
      untuned_ms += record->untuned_ms * volume(job.count);
      ms += record->ms * volume(job.count);
    }
  }
  if (!options.json) {
    fmt::print(
        "\n{} tuned, {} already known, {} failed; {:.3f} ms in place of {:.3f}, counting repeats: "
        "a gain of {:.2f}x\n",
        jobs.size() - known - failed, known, failed, ms, untuned_ms, gain(untuned_ms, ms));
  }
  return std::max(workload.status, failed == 0 ? Status::kOk : Status::kFailed);
}

}  // namespace tw::cli
