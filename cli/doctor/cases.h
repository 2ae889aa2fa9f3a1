// What the doctor runs. A case has a `group`, which a crash ends, a `check` that names it, and
// a `problem`. The numerical ones also spell out their sizes, for the Python probe.
#pragma once

#include "value.h"

namespace tw::cli {

Value operator_cases();  // One small problem for each operation and direction.
Value numerical_cases();

}  // namespace tw::cli
