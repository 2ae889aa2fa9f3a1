// Keeps the user's name and secrets out of a report that will be made public.
#pragma once

#include "doctor/catalogue.h"
#include "value.h"

namespace tw::cli {

// Also shortens very long texts.
void hide_private_text(Value& report, const Environment& environment);

}  // namespace tw::cli
