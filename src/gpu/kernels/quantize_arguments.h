// The arguments of quantisation and its inverse.
#pragma once

#include "core/quantizer.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

enum class QuantizeStep {
  kClear,    // Zeroes the amaxes.
  kMeasure,  // Finds those of the tensor, and of blocks that no task has to itself.
  kSettle,   // Makes them into scales.
  kCast,
  kDequantize,
};

struct QuantizedSide : Quantizer {
  Divisor block_rows, block_columns, scale_columns;
  Index scales = 0;  // Their count.
  bool values_in_chunks = false, codes_in_chunks = false;
};

// Tasks go along the sides first, so that the second finds the input's tile in the cache.
struct QuantizeArguments {
  Pass pass;
  QuantizeStep step = QuantizeStep::kClear;
  Divisor sides, column_tiles;
  QuantizedSide side[2];
};

}  // namespace tw::gpu
