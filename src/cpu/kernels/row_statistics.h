// What attention's backward pass needs of each query, apart from its scores.
#pragma once

#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {

RowStatistics row_statistics(const AttentionCall& call, const Sequence& sequence, Index head,
                             Index query);

// The dot product of two rows.
float dot_rows(const Source& a, const Source& b, Index width);

TW_INLINE Result gradient_result(const AttentionCall& call, const Destination& to) {
  return {.output = to, .addend = call.accumulate ? to.source() : Source{}};
}

}  // namespace tw::cpu::TW_ISA
