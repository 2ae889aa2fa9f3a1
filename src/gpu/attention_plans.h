// What the solvers of attention share.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/problem.h"
#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/kernels/attention_arguments.h"

namespace tw::gpu {

constexpr Index kLeastSplitSteps = 2;

struct AttentionShape {
  Index width;  // Of the result, in one task.
  std::string_view scores;
  double efficiency;

  std::string name() const { return concat(width, "_", scores); }
};

constexpr AttentionShape kNarrow{64, "resident", 0.6},
    kResident{kWidestResidentHead, "resident", 0.7};
constexpr AttentionShape kGather{kGatheredSlice, "gather", 0.15};

// Whether their rows lie in aligned chunks, as far as is known: their data may not have been given.
inline bool rows_in_chunks(std::initializer_list<const Heads*> tensors) {
  return std::ranges::all_of(tensors, [](const Heads* t) {
    const Index element = size_of(t->dtype);
    return t->width == 0 || (t->column_stride == element &&
                             in_chunks(address(t->data), t->width * element, t->sequence_stride,
                                       t->head_stride, t->row_stride));
  });
}

// The blocks of each sequence or, if they are packed, of all. A row counts `repeats` times.
inline Index own_blocks(const AttentionProblem& p, Index rows, Index repeats) {
  return p.packed() ? p.call().sequences.packed_slots(rows, repeats, kOwnRows)
                    : ceil_div(rows * repeats, kOwnRows);
}

// The most keys that a task's queries see, or queries that see its keys.
inline Index most_streamed(const Mask& mask, Index all) {
  return min(all, mask.left + mask.right + mask.sink_tokens + kOwnRows);
}

// Where the backward pass keeps a RowStatistics for each query: at the start of the workspace.
Heads statistics_layout(const AttentionProblem& p);
Configuration find_statistics(const AttentionProblem& p, const Device& device);
Configuration sum_rows(const AttentionProblem& p, const RowSum& sum, const Device& device);

}  // namespace tw::gpu
