// What the doctor makes of environment variables and settings. None of it runs anything.
#pragma once

#include "doctor/catalogue.h"
#include "doctor/finding.h"
#include "select/context.h"

namespace tw::cli {

// The name, value and meaning of each variable that may bear on a model.
Value explain_variables(const Environment& environment, const Settings& settings);

Findings review_variables(const Environment& environment, const Settings& settings);
// Leaves what comes from MIOpen's variables to review_variables.
Findings review_settings(const Context& context);

}  // namespace tw::cli
