// Runs one problem on random data: checks the result against float64, and times it.
#pragma once

#include <string>

#include "select/context.h"

namespace tw::cli {

struct Trial {
  double ms = 0;  // The median.
  double error = 0;
  bool sampled = false;
  std::string fault;  // Why the result is wrong; empty if it is right.
};

// Throws an Error if the problem cannot run. One too large for memory allocates nothing.
Trial run_trial(const Problem& problem, const Context& context, int repeats);

}  // namespace tw::cli
