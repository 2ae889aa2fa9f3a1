// Valid offsets, lengths and page numbers for a trial.
#pragma once

#include <cstdint>

#include "core/problem.h"

namespace tw::reference {

// Even sequences are as long as the problem allows, which is what its flops() count. Ragged ones
// are of any length, zero included, and their block table has -1 for the pages past it.
enum class Lengths { kEven, kRagged };

void fill_sequences(const Problem& problem, const Buffers& data, std::uint64_t seed,
                    Lengths lengths);

}  // namespace tw::reference
