// The doctor's report, as docs/doctor.md describes it.
#pragma once

#include "commands.h"
#include "value.h"

namespace tw::cli {

// Runs the probes, and hides what is private.
Value examine(const Options& options);

}  // namespace tw::cli
