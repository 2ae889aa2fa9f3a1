// Messages on standard error, and the file of `log_problems`. Safe across threads and forks.
#pragma once

#include <string_view>

#include "core/settings.h"

namespace tw {

void log_info(const Settings& settings, std::string_view message);
void warn_once(const Settings& settings, std::string_view message);

// Appends the line unless this process already has. A failure is a warning, never an error.
void log_problem(const Settings& settings, std::string_view line);

}  // namespace tw
