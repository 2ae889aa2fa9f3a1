// Collects the distinct problems in arguments, files and standard input.
#pragma once

#include <string>
#include <vector>

#include "core/problem.h"
#include "status.h"

namespace tw::cli {

constexpr size_t kMostProblems = 200'000;

struct Job {
  Problem problem;
  Index count;
  std::string place;  // Where it first appeared, for messages: "train.log, line 12".
  Index line;
};

struct Workload {
  std::vector<Job> jobs;
  Status status = Status::kOk;
};

// Reports each faulty line on standard error, and goes on with the rest.
Workload read_workload(const std::vector<std::string>& arguments);

}  // namespace tw::cli
