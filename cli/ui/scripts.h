// Lines that set environment variables, in the three shells' own quoting.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "value.h"

namespace tw::cli {

// A variable with no value is removed. Names must be plain, and values hold no control character.
// The result has the members sh, powershell and cmd, the last of which is for a batch file.
Value scripts_for(const std::map<std::string, std::optional<std::string>>& variables);

}  // namespace tw::cli
