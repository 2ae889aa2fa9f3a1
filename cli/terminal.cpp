#include "terminal.h"

#include <fmt/format.h>

#include <cstdio>
#include <string>

#include "os.h"

namespace tw::cli {

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("tilewave: {}\n", message).c_str(), stderr);
}

ProgressBar::ProgressBar(double fraction, std::string_view label)
    : columns_(os::terminal_columns()) {
  if (columns_ == 0) return;
  constexpr size_t kCells = 24;
  const auto filled = static_cast<size_t>(fraction * kCells);
  const std::string line =
      fmt::format("[{:-<{}}] {:3.0f}% {}", std::string(filled, '#'), kCells, 100 * fraction, label);
  std::fputs(line.substr(0, columns_ - 1).c_str(), stderr);
}

ProgressBar::~ProgressBar() {
  if (columns_ > 0) std::fputs("\r\x1b[K", stderr);
}

}  // namespace tw::cli
