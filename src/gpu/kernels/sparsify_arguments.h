// The arguments of pruning.
#pragma once

#include "core/sparsity.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

constexpr int kPrunedSide = 64;  // Of a task's square, in which each thread has a tile of 4×4.

struct SparsifyArguments {
  Pass pass;
  SparsifyCall call;
  Divisor across;
  bool input_in_chunks = false, dense_in_chunks = false, values_in_chunks = false;
};

}  // namespace tw::gpu
