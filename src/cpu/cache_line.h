// The cache's line, as both the kernels and their solvers see it.
#pragma once

#include "core/index.h"

namespace tw::cpu {

constexpr Index kLineBytes = 64;
constexpr Index kLineWords = kLineBytes / 4;

// The least odd number of cache lines that holds `words`. Rows that far apart use every cache set.
TW_INLINE constexpr Index padded_step(Index words) {
  return (ceil_div(words, kLineWords) | 1) * kLineWords;
}

}  // namespace tw::cpu
