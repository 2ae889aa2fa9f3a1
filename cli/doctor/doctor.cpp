// tilewave doctor: prints the report.
#include <fmt/format.h>

#include "child.h"
#include "doctor/examination.h"
#include "doctor/sections.h"
#include "terminal.h"

namespace tw::cli {

Status doctor(const Options& options) {
  catch_interrupts();
  const Value report = [&] {
    const ProgressBar bar(0, concat("testing, for at most ", options.seconds, " s"));
    return examine(options);
  }();
  if (interruption() != 0) return Status::kInterrupted;
  fmt::print("{}", options.json ? json_line(report) : as_markdown(sections_of(report)));
  return report["ok"] == true ? Status::kOk : Status::kFailed;
}

}  // namespace tw::cli
