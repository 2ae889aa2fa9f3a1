// The JSON records of `explain`, traces and the C API.
#pragma once

#include <string>

#include "core/json.h"
#include "select/selection.h"

namespace tw {

JsonObject describe(const Problem& problem);
// The problem, the choice, and each candidate.
std::string report(const Selection& selection);

}  // namespace tw
