// What attention's kernels take. See arguments.h.
#pragma once

#include "core/attention_call.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

// A task owns this many queries or, in the backward pass, keys. The other side streams past them.
constexpr int kOwnRows = 128;
constexpr int kSplitUnit = 64;  // A multiple of every kernel's streamed block.
constexpr int kWidestResidentHead = 128;
// The columns of the result in one task.
constexpr int kStreamedSlice = 256, kStreamedGradientSlice = 128, kGatheredSlice = 64;

// A task's sums, and each thread's peak and total for up to two queries.
TW_INLINE constexpr Index attention_partial_bytes(Index width) {
  return 4 * (kOwnRows * width + Index{4} * kThreads);
}

// Tiles go along the slices of the result's columns, then the blocks of own rows, the heads and the
// sequences. Packed sequences have one run of blocks between them.
struct AttentionTiles {
  Divisor slices, blocks, heads;
};

// The rows of a key head are its queries, each once for every head of the group.
struct AttentionArguments {
  Pass pass;
  AttentionTiles tiles;
  Divisor group_heads, page_size;
  bool output_in_chunks = false;
  AttentionCall call;
};

// What a task of the backward pass sums for each of its own rows.
enum class GradientSum {
  kScores,    // dS times the streamed side's factor: dQ or dK.
  kWeights,   // P times the same: dV.
  kBiasTile,  // dS, with a column for each key.
  kBiasSum,   // dS, over all queries.
};

struct AttentionGradientArguments {
  Pass pass;
  AttentionTiles tiles;
  GradientSum sum = GradientSum::kScores;
  bool owns_queries = false, result_in_chunks = false;
  // A task visits this many sequences and heads of q, and the zones of each.
  Divisor sequences_summed, heads_summed, group_heads;
  Index columns = 0;          // Of the result.
  Heads own[2], streamed[2];  // The operands of S, and of dP.
  Heads factor, result;
  Heads statistics;  // A RowStatistics for each query.
  AttentionCall call;

  // A split takes some of the visits, or else some of each visit's streamed rows.
  TW_INLINE bool splits_visits() const {
    return sum == GradientSum::kBiasTile || sequences_summed.value > 1;
  }
};

// ---- The kernels that take a row at a time ----

constexpr int kRowLanes = 8;  // That share a row.
constexpr int kTaskRows = kThreads / kRowLanes;

// Rows go along the heads, then the tokens, then the batch.
template <class Call>
struct RowArguments {
  Pass pass;
  Divisor heads, tokens;
  Index rows = 0;
  bool in_chunks = false;  // Whether every tensor's rows are.
  Call call;
};

struct StatisticsArguments : RowArguments<AttentionCall> {
  Heads statistics;
};

struct RowSumArguments {
  Pass pass;
  RowSum sum;
  Heads statistics, sink_logits;
  bool accumulate = false;
};

struct AppendArguments : RowArguments<AppendCall> {
  Divisor page_size;
};

}  // namespace tw::gpu
