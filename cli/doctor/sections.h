// The report as tables, which the terminal and the page both show.
#pragma once

#include <string>

#include "value.h"

namespace tw::cli {

// Each section has a `title`, `columns` and `rows`. A cell has our own `text`, then `code` that
// may hold anything, and is `bad` if it tells of a failure.
Value sections_of(const Value& report);

std::string as_markdown(const Value& sections);

}  // namespace tw::cli
