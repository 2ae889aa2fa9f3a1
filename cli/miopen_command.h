// MIOpenDriver command lines, as logs and scripts spell them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/problem.h"

namespace tw::cli {

struct DriverCommand {
  std::string_view base;   // "convfp16", "bnorm", ...
  std::string_view flags;  // The rest of the line.
  int directions;          // As -F, for a command that lacks it: an old log's prefix tells.

  bool is_convolution() const;
};

std::optional<DriverCommand> find_driver_command(std::string_view line);

// One problem for each direction. Throws an Error that names the faulty flag.
std::vector<Problem> parse_driver_command(const DriverCommand& command);

}  // namespace tw::cli
