// Messages on standard error, and the file of `log_problems`. Safe across threads and forks.
#pragma once

#include <string_view>

#include "core/settings.h"

namespace tw {

// Whether this process meets the text for the first time. The memory is bounded: after about
// 200,000 texts, some count as new every time.
bool is_new(std::string_view text);

void log_info(const Settings& settings, std::string_view message);
// Once for each topic, which by default is the message.
void warn_once(const Settings& settings, std::string_view message, std::string_view topic = {});

// Appends the line unless this process already has. A failure is a warning, never an error.
void log_problem(const Settings& settings, std::string_view line);

}  // namespace tw
