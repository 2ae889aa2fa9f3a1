#pragma once

#include <vector>

#include "core/problem.h"

namespace tw {

// Small ragged problems that are likely to take the same kernels as this one. The cheapest come
// first.
std::vector<Problem> small_problems(const Problem& problem);

}  // namespace tw
