// What the two forward kernels of attention share: where keys lie, and each row's softmax so far.
#pragma once

#include "cpu/kernels/score_lanes.h"

namespace tw::cpu::TW_ISA {

// Calls body(first key, keys, place) for each run of keys that one page, or the sequence, holds.
template <class Body>
TW_INLINE void for_each_page(const Sequences& all, const Sequence& sequence, const Interval& keys,
                             const Body& body) {
  for (Index key = keys.begin; key < keys.end;) {
    const KeyPlace place = all.find_key<HostMemory>(sequence, key);
    const Index count =
        min(keys.end - key, all.page_size > 0 ? all.page_size - place.row : keys.size());
    body(key, count, place);
    key += count;
  }
}

// Trivial, so that it can live in a thread's buffer: start() it before use.
template <Index MostRows>
struct OnlineSoftmax {
  // For each row: the largest score so far, and the sum of exp(score − peak).
  alignas(kLineBytes) float peak[MostRows], total[MostRows];

  // A sink logit is a first score, which has no value.
  void start(const AttentionTask& task) {
    const Heads& sinks = task.call.sink_logits;
    Index row = 0;
    for (Index head = task.heads.begin; head < task.heads.end; ++head) {
      const bool has_sink = sinks.data && task.split == 0;
      const float logit = has_sink ? read_element(sinks.dtype, sinks.at(0, head)) : -kInfinity;
      for (Index i = 0; i < task.queries.size(); ++i, ++row) {
        peak[row] = logit;
        total[row] = logit == -kInfinity ? 0 : 1;
      }
    }
    for (; row % kLanes != 0; ++row) peak[row] = total[row] = 0;
  }

  // Moves a vector of rows on to these peaks. Returns the factor for what they have summed, and
  // leaves in `highest` what to subtract from their scores.
  TW_INLINE Vec raise(Index row, Vec& highest) {
    const Vec previous = load(peak + row);
    store(peak + row, highest);
    // A row that has seen nothing yet would compute -inf - -inf.
    highest = highest == -kInfinity ? Vec{} : highest;
    const Vec rescale = exp_nonpositive(previous - highest);
    store(total + row, load(total + row) * rescale);
    return rescale;
  }

  // What makes the sums of a vector of rows into their outputs.
  TW_INLINE Vec output_scale(const AttentionCall& call, Index row) const {
    const Vec sum = load(total + row);
    return sum == 0 ? Vec{} : call.dropout.kept_scale / sum;
  }

  void write_lse(const AttentionTask& task) const {
    if (!task.lse.data) return;
    Index row = 0;
    for (Index head = task.heads.begin; head < task.heads.end; ++head) {
      for (Index query = task.queries.begin; query < task.queries.end; ++query, ++row) {
        const float rest = task.totals.data ? 0 : __builtin_logf(total[row]);
        write_unaligned(task.lse.at(0, head, query), peak[row] + rest);
        if (task.totals.data) write_unaligned(task.totals.at(0, head, query), total[row]);
      }
    }
  }
};

}  // namespace tw::cpu::TW_ISA
