// Fused attention: a task is some queries of the heads that share one key head.
#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

using Slot = AttentionProblem::Slot;

class FusedAttention {
 public:
  FusedAttention(const AttentionProblem& problem, const Kernels& kernels, Index threads)
      : p_(problem), kernels_(&kernels), rows_(p_.group_heads() * p_.queries()) {
    const Index unit = kernels.tile_columns;
    const Index fitting = kAttentionRowWords / max(p_.width() + p_.value_width(), 1) / unit * unit;
    block_ = even_block(rows_, min(kAttentionRows, fitting), unit);
    // Causal tasks differ in length, so a thread needs several.
    const Index wanted = p_.causal && threads > 1 ? 4 * threads : threads;
    while (block_ > unit && tasks() > 0 && (tasks() < wanted || !fills(tasks(), threads))) {
      block_ = even_block(rows_, block_ - 1, unit);
    }
  }

  Index tasks() const { return p_.batch() * p_.kv_heads() * ceil_div(rows_, block_); }

  void run(Index index, const Buffers& buffers, std::byte* scratch) const {
    // Late queries see the most keys, and start first.
    const Index blocks = ceil_div(rows_, block_);
    const Index first_row = (blocks - 1 - take_digit(index, blocks)) * block_;
    const Index kv_head = take_digit(index, p_.kv_heads()), batch = index;

    const auto matrix = [&](Slot slot, const Tensor& tensor, Index head, int head_axis) {
      const int row_axis = 3 - head_axis;
      return Destination{
          buffers[slot] + batch * tensor.byte_stride(0) + head * tensor.byte_stride(head_axis),
          tensor.dtype, tensor.byte_stride(row_axis),
          tensor.rank() > 3 ? tensor.byte_stride(3) : 0};
    };
    const auto heads = [&](Slot slot, const Tensor& tensor, int head_axis) {
      return HeadRows<std::byte>{matrix(slot, tensor, kv_head * p_.group_heads(), head_axis),
                                 tensor.byte_stride(head_axis)};
    };
    const auto readable = [](const Destination& m) {
      return Source{m.data, m.dtype, m.row_stride, m.column_stride};
    };
    const auto readable_heads = [&](const HeadRows<std::byte>& rows) {
      return HeadRows<const std::byte>{readable(rows.first_head), rows.head_stride};
    };
    constexpr HeadRows<std::byte> kAbsent{};

    kernels_->attention(
        {.first_row = first_row,
         .rows = min(block_, rows_ - first_row),
         .queries = p_.queries(),
         .width = p_.width(),
         .value_width = p_.value_width(),
         .scale = static_cast<float>(p_.scale()),
         .visibility = p_.visibility(),
         .q = readable_heads(heads(Slot::kQ, p_.q, 2)),
         .bias = readable_heads(p_.bias ? heads(Slot::kBias, *p_.bias, 1) : kAbsent),
         .k = readable(matrix(Slot::kK, p_.k, kv_head, 2)),
         .v = readable(matrix(Slot::kV, p_.v, kv_head, 2)),
         .output = heads(Slot::kOutput, p_.output, 2),
         .lse = p_.lse ? heads(Slot::kLse, *p_.lse, 1) : kAbsent},
        scratch);
  }

 private:
  AttentionProblem p_;
  const Kernels* kernels_;
  Index rows_, block_;
};

}  // namespace

Offer fused_attention(const AttentionProblem& attention, const Device& device) {
  const Index rows = max(attention.group_heads() * attention.queries(), 1);
  const double idle_lanes = volume(round_up(rows, device.kernels->lanes)) / volume(rows);
  const double copies =
      volume(attention.q.elements() + attention.output.elements()) +
      volume(attention.k.elements() + attention.v.elements(), ceil_div(rows, kAttentionRows));
  const double cycles =
      device.multiply_cycles(attention.flops() / 2) * idle_lanes * 1.15 + copies * 0.7;
  const auto make_run = [&](const Threads& threads) {
    return [plan = FusedAttention(attention, *device.kernels, threads.count()), threads](
               const Buffers& buffers, const Queue& /*queue*/) {
      threads.parallel_for(
          plan.tasks(), [&](Index task, std::byte* scratch) { plan.run(task, buffers, scratch); });
    };
  };
  return {{device.configure("queries_across_lanes", device.kernels->precision(attention.dtype()),
                            cycles, make_run)}};
}

}  // namespace tw::cpu
