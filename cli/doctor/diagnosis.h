// What the probes' results mean.
#pragma once

#include "doctor/finding.h"

namespace tw::cli {

Findings diagnose(const Value& report);

bool is_failure(const Value& result);
std::string display_name(const std::string& library);

}  // namespace tw::cli
