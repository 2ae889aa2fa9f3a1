// The comparisons of attention and its companions. `share` is the part of a result to visit.
#pragma once

#include "reference/check.h"

namespace tw::reference {

void compare_to(const AttentionProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const MergeProblem& p, const Buffers& data, double share, Comparison& result);
void compare_to(const AppendProblem& p, const Buffers& data, double share, Comparison& result);

}  // namespace tw::reference
