// The doctor's side of a probe: `tilewave probe`, or probe.py in the user's Python.
//
// A probe reads its task as JSON, and answers in lines of JSON that start with kProbeMark, since
// the libraries that it loads print too. Each has one member:
//   facts    an object, which adds to the earlier ones
//   start    [device, index] of the case that is about to run. It leaves out those in `skip`
//   result   how that case went
//   done     comes last, since a library may also end the process with a status of zero
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "child.h"
#include "value.h"

namespace tw::cli {

constexpr std::string_view kProbeMark = "@tilewave ";

struct ProbeReport {
  Value facts = Value::object();
  // Each case, for each device in the facts' `devices` or the task's `device`, with its `status`:
  // ok, wrong, error, unsupported, crashed, timed_out or not_run.
  Value results = Value::array();
  std::optional<Ending> fault{};  // If it went wrong outside any case.
};

// After a crash, it starts the probe again for the other groups of cases.
ProbeReport run_probe(const os::Command& command, Value task, const std::function<bool()>& is_late);

// How it ended, and the last that it printed.
std::string last_words(const Ending& ending);

}  // namespace tw::cli
