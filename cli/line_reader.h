// Streams a log as lines of plain text, in constant memory, however it was saved.
#pragma once

#include <cstdio>
#include <functional>
#include <string_view>

#include "core/index.h"

namespace tw::cli {

constexpr size_t kLongestLine = size_t{64} << 10;

struct Line {
  std::string_view text;
  Index number;    // Counts line feeds, as editors and grep do.
  bool cut_short;  // The start of a line longer than kLongestLine. Its rest comes next.
};

// Reads UTF-8 or UTF-16, with or without a byte-order mark. A carriage return also ends a line,
// since progress bars use it. Colour codes are dropped, and a trailing \ or ` joins the next line.
// Throws an Error if reading fails.
void read_lines(std::FILE* file, const std::function<void(const Line&)>& consume);
// The same, for UTF-8.
void read_lines(std::string_view text, const std::function<void(const Line&)>& consume);

}  // namespace tw::cli
