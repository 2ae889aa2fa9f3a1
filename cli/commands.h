// The subcommands.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "select/selection.h"
#include "status.h"
#include "workload.h"

namespace tw::cli {

struct Options {
  Context context;
  bool json = false;
  int repeats = 0;  // 0 chooses by the time that a run takes.
};

Status run(const Workload& workload, const Options& options);
Status explain(const Workload& workload, const Options& options);
Status info(const Options& options);

// The library's record, with what the log adds to it.
nlohmann::ordered_json job_record(const Job& job, const Selection& selection);
void print_json_line(const nlohmann::ordered_json& record);

}  // namespace tw::cli
