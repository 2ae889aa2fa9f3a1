// The comparisons for operations on narrow floats and their scales.
#pragma once

#include "reference/check.h"

namespace tw::reference {

void compare_scaled(const MatmulProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const QuantizeProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const DequantizeProblem& p, const Buffers& data, double share, Comparison& result);

}  // namespace tw::reference
