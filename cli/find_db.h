// The keys of MIOpen's find-db, such as 64-56-56-3x3-64-56-56-8-1x1-1x1-1x1-0-NCHW-FP16-F.
#pragma once

#include <optional>
#include <string_view>

#include "core/problem.h"

namespace tw::cli {

// The key that the line starts with, if it looks like one. A file name from grep may come first.
std::optional<std::string_view> find_db_key(std::string_view line);

// Throws an Error that names the faulty field.
Problem parse_find_db_key(std::string_view key);

}  // namespace tw::cli
