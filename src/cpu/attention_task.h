// The tasks that attention's kernels take. The rules of kernels.h hold here too.
#pragma once

#include "core/attention_call.h"

namespace tw::cpu {

constexpr Index kAttentionRows = 2048;
constexpr Index kAttentionRowWords = Index{1} << 19;  // For a task's queries and outputs together.
constexpr Index kDecodeRows = 128, kDecodeRowWords = Index{1} << 15;
constexpr Index kSplitKeyUnit = 128;

// Some queries of some heads, in one sequence. Its rows are the queries of one head after another.
// A decoding task's heads are whole groups; any other's share one key head.
struct AttentionTask {
  const AttentionCall& call;
  Sequence sequence;
  Interval heads, queries;
  Index split = 0, splits = 1;
  // At the sequence's first query. With `totals`, the LSE is left in two parts, for the merge:
  // `lse` gets the highest score.
  Heads output, lse, totals;

  TW_INLINE Index rows() const { return heads.size() * queries.size(); }

  // This split's share of what the whole sequence sees. The first has the sinks.
  TW_INLINE Interval keys(Zone zone) const {
    const Interval all = call.visibility(sequence).keys_seen_by_any(zone, {0, sequence.queries});
    if (zone == Zone::kSinks) return split == 0 ? all : Interval{};
    const Index each = round_up(ceil_div(all.size(), splits), kSplitKeyUnit);
    return Interval{0, each}.shifted(all.begin + split * each).within(all);
  }
};

// Where the backward kernel sums the gradients of k and v, and that of the bias.
constexpr Index kKeySumWords = Index{1} << 19;
constexpr Index kBiasTileQueries = 256, kBiasTileKeys = 512;
constexpr Index kPanelQueries = 64;  // Those that meet a block of keys together.

TW_INLINE constexpr Index key_sum_words(Index width, Index value_width) {
  return max(round_up(width, 16) + round_up(value_width, 16), 16);
}

// The scores of some queries and keys of one sequence, in the heads that share one key head. A
// gradient is asked for only if the task has all of the other side.
struct AttentionGradientTask {
  const AttentionCall& call;
  Sequence sequence;
  Index kv_head;
  Interval heads, queries, keys;
  bool of_queries, of_keys;
  float* key_sums;  // Null if they fit kKeySumWords.
};

// A tile of the bias's gradient: the sum of the scores' gradients in these sequences and heads.
struct BiasGradientTask {
  const AttentionCall& call;
  Interval sequences, heads;
  Interval rows, columns;  // Of the scores. All the rows, if the gradient has only one.
};

// One element of a gradient that is a sum over whole rows of scores.
struct RowSumTask {
  const AttentionCall& call;
  RowSum sum;
  Index element;
};

// Some rows of one sequence, in every head.
template <class Call>
struct RowsTask {
  const Call& call;
  Index sequence;
  Interval rows;
};

}  // namespace tw::cpu
