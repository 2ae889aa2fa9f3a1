// What SwiGLU, the indexing operators and 2:4 sparsity need of a trial's data beyond normal values.
#pragma once

#include "core/problem.h"

namespace tw::reference {

// Gives valid indices, positions and masks, and weights of the size that models have.
void suit_to_operators(const Problem& problem, const Buffers& data, std::uint64_t seed);

}  // namespace tw::reference
