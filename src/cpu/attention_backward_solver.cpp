// Attention's backward pass.
//
// One task for each key head finds all three gradients with five products. Where that would leave
// threads idle, or its sums have no room, queries and keys get tasks of their own, which take seven
// products between them and give the same bits.
#include <atomic>

#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

using Slot = AttentionProblem::Slot;

class BackwardPlan {
 public:
  BackwardPlan(const AttentionProblem& p, const Kernels& kernels, const Threads& threads,
               Index max_workspace)
      : p_(p),
        kernels_(&kernels),
        threads_(threads),
        call_(p.call()),
        row_sums_{p.row_sum(Slot::kSinkGradient), p.row_sum(Slot::kBiasGradient)} {
    const Index key_words = key_sum_words(p.width(), p.value_width());
    const Index heads = p.sequences() * p.kv_heads(), count = threads.count();
    workers_ = min(count, heads);
    const double words = volume(p.longest().keys, key_words);
    together_ = 7 * heads >= 5 * round_up(heads, count);
    if (together_ && words > kKeySumWords) {
      together_ = 4 * words * volume(workers_) <= volume(max_workspace);
      if (together_) worker_words_ = p.longest().keys * key_words;
    }
    const Index pieces = ceil_div(4 * count, max(heads, 1));
    const Visibility typical = p.typical();
    query_block_ =
        round_up(max(ceil_div(typical.queries, ceil_div(pieces, max(p.group_heads(), 1))), 1),
                 kPanelQueries);
    key_block_ =
        min(round_up(max(ceil_div(typical.keys, pieces), 1), 96), kKeySumWords / key_words / 2 * 2);
  }

  Index workspace() const { return 4 * workers_ * worker_words_; }

  void operator()(const Buffers& buffers, const Queue& queue) const {
    AttentionCall call = call_;
    AttentionProblem::bind(call, buffers);
    if (together_) {
      run_together(call, reinterpret_cast<float*>(queue.workspace));
    } else {
      run_one_side(call, /*of_queries=*/true);
      run_one_side(call, /*of_queries=*/false);
    }
    if (p_.has_bias_tiles() && call.bias_gradient.data) run_bias_tiles(call);
    for (std::optional<RowSum> sum : row_sums_) {
      if (!sum) continue;
      sum->result.data = buffers[sum->of_sink ? Slot::kSinkGradient : Slot::kBiasGradient];
      threads_.parallel_for(sum->elements(), [&](Index element, std::byte* scratch) {
        kernels_->row_sum({call, *sum, element}, scratch);
      });
    }
  }

 private:
  static AttentionGradientTask whole(const AttentionCall& call, Index index, Index kv_head) {
    const Sequence sequence = call.sequences.find<HostMemory>(index);
    return {.call = call,
            .sequence = sequence,
            .kv_head = kv_head,
            .heads = Interval{0, call.heads}.block(kv_head, call.group_heads),
            .queries = {0, sequence.queries},
            .keys = {0, sequence.stored_keys},
            .of_queries = true,
            .of_keys = true,
            .key_sums = nullptr};
  }

  // Each worker has its own part of the workspace, and takes tasks as it is free.
  void run_together(const AttentionCall& call, float* workspace) const {
    std::atomic<Index> next = 0;
    threads_.parallel_for(workers_, [&](Index worker, std::byte* scratch) {
      for (Index index = next++; index < call.sequences.count * call.kv_heads; index = next++) {
        AttentionGradientTask task = whole(call, index / call.kv_heads, index % call.kv_heads);
        if (worker_words_ > 0) task.key_sums = workspace + worker * worker_words_;
        kernels_->attention_gradient(task, scratch);
      }
    });
  }

  void run_one_side(const AttentionCall& call, bool of_queries) const {
    const Sequences& all = call.sequences;
    const Index rows = of_queries ? all.query_rows : all.key_rows,
                size = of_queries ? query_block_ : key_block_;
    const Index heads = of_queries ? call.heads : call.kv_heads;
    const Index each = ceil_div(rows, size),
                slots = p_.packed() ? all.packed_slots(rows, 1, size) : all.count * each;
    threads_.parallel_for(slots * heads, [&](Index slot, std::byte* scratch) {
      const Index head = take_digit(slot, heads);
      if (of_queries) slot = slots - 1 - slot;  // Late queries see the most keys, and start first.
      const RowBlock block =
          p_.packed() ? all.find_packed_block<HostMemory>(
                            of_queries ? all.query_offsets : all.key_offsets, rows, 1, size, slot)
                      : RowBlock{slot / each, slot % each};
      AttentionGradientTask task =
          whole(call, block.sequence, of_queries ? call.kv_head(head) : head);
      Interval& own = of_queries ? task.queries : task.keys;
      own = own.block(block.number, size);
      if (of_queries) task.heads = {head, head + 1};
      task.of_queries = of_queries;
      task.of_keys = !of_queries;
      if (!own.empty()) kernels_->attention_gradient(task, scratch);
    });
  }

  void run_bias_tiles(const AttentionCall& call) const {
    const Sizes& sizes = p_.bias_gradient->sizes;
    const Index row_tiles = ceil_div(sizes[2], kBiasTileQueries),
                column_tiles = ceil_div(sizes[3], kBiasTileKeys);
    threads_.parallel_for(sizes[0] * sizes[1] * row_tiles * column_tiles, [&](Index index,
                                                                              std::byte* scratch) {
      // An axis of one element sums all that the scores have.
      const auto take = [&](Index size, Index all, Index tile) {
        return size == 1 ? Interval{0, all}
                         : Interval{0, all}.block(take_digit(index, ceil_div(size, tile)), tile);
      };
      const Interval columns = take(sizes[3], p_.keys(), kBiasTileKeys);
      const Interval rows = take(sizes[2], p_.queries(), kBiasTileQueries);
      const Interval heads = take(sizes[1], call.heads, 1);
      kernels_->attention_bias_gradient(
          {call, take(sizes[0], call.sequences.count, 1), heads, rows, columns}, scratch);
    });
  }

  AttentionProblem p_;
  const Kernels* kernels_;
  Threads threads_;
  AttentionCall call_;
  std::optional<RowSum> row_sums_[2];
  bool together_;
  Index workers_, worker_words_ = 0, query_block_, key_block_;
};

}  // namespace

Offer attention_backward(const AttentionProblem& p, const Device& device,
                         const Allowance& allowance) {
  const double copies =
      3 * volume(p.q.elements() + p.k.elements() + p.v.elements() + p.output.elements());
  const double cycles = device.multiply_cycles(p.flops() / 2) * (p.has_bias_tiles() ? 1.7 : 1.2) +
                        copies * kTransposingCopy;
  Index workspace = 0;
  Configuration configuration = device.configure(
      "queries_across_lanes", device.kernels->precision(p.dtype()), cycles,
      [&](const Threads& threads) {
        const BackwardPlan plan(p, *device.kernels, threads, allowance.max_workspace);
        workspace = plan.workspace();
        return plan;
      });
  configuration.workspace = workspace;
  return {{configuration}};
}

}  // namespace tw::cpu
