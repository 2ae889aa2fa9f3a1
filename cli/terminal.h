// Messages and progress, which go to standard error.
#pragma once

#include <string_view>

namespace tw::cli {

void complain(std::string_view message);

// Shows one line for as long as it lives, if standard error is a terminal.
class ProgressBar {
 public:
  ProgressBar(double fraction, std::string_view label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

 private:
  size_t columns_;
};

}  // namespace tw::cli
