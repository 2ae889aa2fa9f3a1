#include "terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace tw::cli {

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("tilewave: {}\n", message).c_str(), stderr);
}

ProgressBar::ProgressBar(double fraction, std::string_view label)
    : shown_(isatty(STDERR_FILENO) != 0) {
  if (!shown_) return;
  constexpr size_t kCells = 24;
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const auto filled = static_cast<size_t>(fraction * kCells);
  const std::string line =
      fmt::format("[{:-<{}}] {:3.0f}% {}", std::string(filled, '#'), kCells, 100 * fraction, label);
  std::fputs(line.substr(0, (window.ws_col > 0 ? window.ws_col : 80) - 1).c_str(), stderr);
}

ProgressBar::~ProgressBar() {
  if (shown_) std::fputs("\r\x1b[K", stderr);
}

}  // namespace tw::cli
