// What the endurance tests share.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "reference/trial_data.h"
#include "select/plan.h"

namespace tw::test {

using Choices = std::map<std::string, std::string>;  // Settings, by name.

std::span<const char* const> every_operation();  // A small problem for each.

// A problem's tensors, made before any failure is injected.
class Trial {
 public:
  Trial(const char* line, Choices settings);

  void plan_and_run() const;  // As a caller would, from making the context on.
  // Throws if the result is not right, and then poisons it again.
  void check();
  void poison() { data_.poison_outputs(); }

 private:
  Problem problem_;
  Choices settings_;
  reference::TrialData data_;
};

// Runs attempt(n) for n = 0, 1, ..., until it returns false for having no nth step to fail.
// Each runs in a child process, which has all that is done only once still to do, and whose abort
// or exception fails the test. Returns the count.
int for_each_failure(const std::function<bool(int)>& attempt);

}  // namespace tw::test
