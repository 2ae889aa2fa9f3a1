// Runs one problem on random data: checks the result against float64, and times it.
#pragma once

#include <string>

#include "select/plan.h"

namespace tw::cli {

struct Trial {
  double ms = 0;  // The median.
  double error = 0;
  bool sampled = false;
  std::string fault;  // Why the result is wrong; empty if it is right.
};

Trial run_trial(const Plan& plan, int repeats, Index threads);

}  // namespace tw::cli
