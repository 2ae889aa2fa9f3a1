// The whole choice that a plan makes: the find mode's search, and the self-check.
#pragma once

#include "select/selection.h"

namespace tw {

// Whether nobody has chosen a find mode, so that `benchmark` decides.
bool leaves_mode_to_benchmark(const Context& context);

// Runs nothing while the context's stream is being captured, and then marks the choice provisional
// if it would have.
Selection find_solver(const Problem& problem, const Context& context, Location tensors = {});

}  // namespace tw
