// Fused attention's forward pass: which kernel a sequence takes, and how it is cut into tasks.
#include "core/text.h"
#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

// The splits depend on the problem alone, so that the bits do not depend on the thread count.
constexpr Index kEnoughTasks = 32;
constexpr Index kDecodeGroupRows = 16;  // Up to here, a key head has too few rows to repay packing.

// The rows of a decoding task, or zero if the tensors do not suit that kernel.
Index decode_rows(const AttentionProblem& p, const Kernels& kernels) {
  for (const Tensor* tensor : {&p.k, &p.v}) {
    if (tensor->strides.back() != 1 || tensor->sizes.back() < kernels.lanes) return 0;
  }
  const Index rows =
      min(kDecodeRows, kDecodeRowWords / round_up(max(p.width(), p.value_width()), 16));
  return p.group_heads() <= 2 * kDecodeGroupRows && rows >= 2 * kDecodeGroupRows ? rows : 0;
}

// Runs the sequences whose number of queries lies in one range.
class Pass {
 public:
  // Short sequences are one block each.
  Pass(const AttentionProblem& p, const Kernels& kernels, const Interval& lengths, bool is_short,
       Index max_workspace)
      : kernels_(&kernels),
        kernel_(kernels.attention),
        call_(p.call()),
        lengths_(lengths),
        by_slots_(p.packed() && !is_short),
        head_span_(max(p.group_heads(), 1)) {
    const Index longest = lengths.end - 1, group = head_span_, unit = kernels.tile_columns;
    const Index rows =
        min(kAttentionRows, kAttentionRowWords / max(p.width() + p.value_width(), 1) / unit * unit);
    head_block_ = even_block(group, rows);
    query_block_ = even_block(longest, rows / head_block_, query_unit(rows / head_block_));
    Index least_keys = 1024, finest_tasks = p.kv_heads() * ceil_div(group * longest, unit);
    if (const Index fitting = decode_rows(p, kernels); is_short && fitting > 0) {
      kernel_ = kernels.decode;
      head_span_ = p.heads();
      head_block_ = even_block(p.kv_heads(), fitting / (group * longest)) * group;
      query_block_ = longest;
      least_keys = 256;
      finest_tasks = ceil_div(p.heads(), head_block_);
    }
    if (by_slots_) return;
    const Index keys = p.longest().keys_seen_by_any(Zone::kWindow, {0, p.longest().queries}).size();
    splits_ = min(ceil_div(kEnoughTasks, max(p.sequences() * finest_tasks, 1)), keys / least_keys);
    if (splits_ > 1) splits_ = min(splits_, max_workspace / max(split_bytes(), 1));
    splits_ = max(splits_, 1);
  }

  bool decodes() const { return kernel_ == kernels_->decode; }
  Index workspace() const { return splits_ > 1 ? splits_ * split_bytes() : 0; }

  void share_out(Index threads) {
    // Masked and packed tasks differ in length, so a thread needs several.
    const bool uneven = by_slots_ || call_.mask.right != Mask::kUnbounded;
    const Index wanted = uneven && threads > 1 ? 4 * threads : threads;
    const Index group = max(call_.group_heads, 1);
    while (decodes() && !fills(tasks(splits_), threads) && head_block_ > group) {
      head_block_ = even_block(call_.heads, head_block_ - group, group);
    }
    while (!decodes() && (tasks(splits_) < wanted || !fills(tasks(splits_), threads))) {
      if (query_block_ > kernels_->tile_columns) {
        query_block_ = even_block(lengths_.end - 1, query_block_ - 1, kernels_->tile_columns);
      } else if (head_block_ > 1 && head_block_ * query_block_ >= 2 * kernels_->tile_columns) {
        head_block_ = ceil_div(head_block_, 2);
      } else {
        break;
      }
    }
  }

  void run(const Threads& threads, const Buffers& buffers, std::byte* workspace) const {
    AttentionCall call = call_;
    AttentionProblem::bind(call, buffers);
    const Index splits = workspace ? splits_ : 1;
    const MergeCall parts = splits > 1 ? partials(workspace) : MergeCall{};
    threads.parallel_for(tasks(splits), [&](Index task, std::byte* scratch) {
      attend(call, parts, splits, task, scratch);
    });
    threads.parallel_for(splits > 1 ? call.sequences.count * (lengths_.end - 1) : 0,
                         [&](Index row, std::byte* scratch) {
                           const Sequence sequence = call.sequences.find<HostMemory>(
                               take_digit(row, call.sequences.count));
                           if (!takes(sequence) || row >= sequence.queries) return;
                           MergeCall merge = parts;
                           merge.output = call.output.from(0, sequence.first_query);
                           merge.lse = call.lse.from(0, sequence.first_query);
                           kernels_->merge({merge, sequence.index, {row, row + 1}}, scratch);
                         });
  }

 private:
  bool takes(const Sequence& sequence) const {
    return lengths_.holds({sequence.queries, sequence.queries + 1});
  }
  Index query_unit(Index most) const {
    return most >= kernels_->tile_columns ? kernels_->tile_columns : 1;
  }

  Index row_blocks() const {
    const Sequences& all = call_.sequences;
    return by_slots_ ? all.packed_slots(all.query_rows, 1, query_block_)
                     : all.count * ceil_div(lengths_.end - 1, query_block_);
  }
  Index tasks(Index splits) const {
    return row_blocks() * (call_.heads / head_span_) * ceil_div(head_span_, head_block_) * splits;
  }

  // A split leaves each row's output, highest score and total weight.
  Index split_bytes() const {
    return 4 * call_.sequences.count * (lengths_.end - 1) * call_.heads * (call_.v.width + 2);
  }

  MergeCall partials(std::byte* workspace) const {
    const Index rows = lengths_.end - 1, head_bytes = Index{4} * (call_.v.width + 2);
    const auto from_column = [&](Index column) -> MergeCall::Parts {
      return {{workspace + 4 * column, DType::kF32, call_.v.width, rows * call_.heads * head_bytes,
               head_bytes, call_.heads * head_bytes, 4},
              split_bytes()};
    };
    MergeCall merge;
    merge.parts = splits_;
    merge.heads = call_.heads;
    merge.outputs = from_column(0);
    merge.lses = from_column(call_.v.width);
    merge.totals = from_column(call_.v.width + 1);
    return merge;
  }

  void attend(const AttentionCall& call, const MergeCall& parts, Index splits, Index index,
              std::byte* scratch) const {
    const Sequences& all = call.sequences;
    const Index split = take_digit(index, splits);
    // Late queries see the most keys, and start first.
    const Index blocks = by_slots_ ? row_blocks() : ceil_div(lengths_.end - 1, query_block_);
    RowBlock block{0, blocks - 1 - take_digit(index, blocks)};
    const Index head_block = take_digit(index, ceil_div(head_span_, head_block_));
    const Interval heads = Interval{0, call.heads}
                               .block(take_digit(index, call.heads / head_span_), head_span_)
                               .block(head_block, head_block_);
    block.sequence = index;
    if (by_slots_)
      block = all.find_packed_block<HostMemory>(all.query_offsets, all.query_rows, 1, query_block_,
                                                block.number);

    const Sequence sequence = all.find<HostMemory>(block.sequence);
    const Interval queries = Interval{0, sequence.queries}.block(block.number, query_block_);
    if (!takes(sequence) || queries.empty()) return;
    const auto result = [&](const Heads& whole, const MergeCall::Parts& partial) {
      return splits > 1 ? partial.part(split).from(sequence.index, 0)
                        : whole.from(sequence.index, sequence.first_query);
    };
    kernel_({call, sequence, heads, queries, split, splits, result(call.output, parts.outputs),
             result(call.lse, parts.lses), result({}, parts.totals)},
            scratch);
  }

  const Kernels* kernels_;
  Kernel<AttentionTask> kernel_;
  AttentionCall call_;
  Interval lengths_;
  bool by_slots_;
  Index head_span_;  // A task's heads lie within one such span.
  Index head_block_, query_block_, splits_ = 1;
};

}  // namespace

Offer fused_attention(const AttentionProblem& p, const Device& device, const Allowance& allowance) {
  if (p.direction == Direction::kBackward) return attention_backward(p, device, allowance);
  const Kernels& kernels = *device.kernels;
  const Interval lengths = p.packed() ? Interval{1, p.longest().queries + 1}
                                      : Interval{max(p.queries(), 1), p.queries() + 1};
  const Index long_from = max(kDecodeGroupRows / max(p.group_heads(), 1), 1) + 1;
  std::vector<Pass> passes;
  for (const bool is_short : {false, true}) {
    const Interval some =
        lengths.within(is_short ? Interval{0, long_from} : Interval{long_from, lengths.end});
    if (!some.empty() && p.heads() > 0)
      passes.emplace_back(p, kernels, some, is_short, allowance.max_workspace);
  }

  const bool decodes = !passes.empty() && passes.front().decodes();
  const Index rows = max(p.group_heads() * p.typical().queries, 1);
  const double idle_lanes = decodes ? 1 : volume(round_up(rows, kernels.lanes)) / volume(rows);
  const double keys =
      volume(p.sequences(), p.typical().keys, p.kv_heads(), p.width() + p.value_width());
  const double copies =
      volume(p.q.elements() + p.output.elements()) + keys * volume(ceil_div(rows, kAttentionRows));
  const double cycles = device.multiply_cycles(p.flops() / 2) * idle_lanes * 1.15 + copies * 0.7;
  const auto make_run = [&](const Threads& threads) {
    for (Pass& pass : passes) pass.share_out(threads.count());
    return [passes, threads](const Buffers& buffers, const Queue& queue) {
      for (const Pass& pass : passes) pass.run(threads, buffers, queue.workspace);
    };
  };
  const Index workspace = passes.empty() ? 0 : passes.back().workspace();
  Configuration configuration =
      device.configure(concat(decodes ? "width_across_lanes" : "queries_across_lanes",
                              workspace > 0 ? "_split" : ""),
                       decodes ? DType::kF32 : kernels.precision(p.k.dtype), cycles, make_run);
  configuration.workspace = workspace;
  configuration.workspace_optional = true;
  return {{configuration}};
}

}  // namespace tw::cpu
