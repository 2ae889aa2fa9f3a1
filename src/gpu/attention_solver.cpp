// Fused attention: the kernel for the heads' width and layout, and the split over keys.
#include "gpu/attention_plans.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

using Slot = AttentionProblem::Slot;

constexpr AttentionShape kStreamed{kStreamedSlice, "streamed", 0.4};
constexpr AttentionShape kFp8{kWidestResidentHead, "fp8", 0.6};

const AttentionShape& best_shape(const AttentionCall& call) {
  if (!rows_in_chunks({&call.q, &call.k, &call.v})) return kGather;
  if (is_fp8(call.k.dtype)) {
    return call.q.width <= kFp8.width && call.q.dtype != DType::kF32 ? kFp8 : kGather;
  }
  if (call.q.width > kWidestResidentHead) return kStreamed;
  return max(call.q.width, call.v.width) <= kNarrow.width ? kNarrow : kResident;
}

class AttentionPlan {
 public:
  AttentionPlan(const Device& device, const AttentionProblem& p, const AttentionShape& shape,
                bool split, Index max_workspace)
      : arguments_{
            .pass = {},
            .tiles = {divisor(ceil_div(p.value_width(), shape.width)),
                      divisor(own_blocks(p, p.queries(), p.group_heads())), divisor(p.kv_heads())},
            .group_heads = divisor(p.group_heads()),
            .page_size = divisor(p.block_table ? p.k.sizes[1] : 1),
            .call = p.call()},
        grid_(make_grid(device, p, shape, split, max_workspace)) {}

  const Grid& grid() const { return grid_; }

  static bool suits(const Buffers& buffers) {
    return in_chunks(address(buffers[Slot::kQ]), address(buffers[Slot::kK]),
                     address(buffers[Slot::kV]));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    AttentionArguments a = arguments_;
    AttentionProblem::bind(a.call, buffers);
    a.output_in_chunks = rows_in_chunks({&a.call.output});
    grid_.run(a.pass, queue);
  }

 private:
  Grid make_grid(const Device& device, const AttentionProblem& p, const AttentionShape& shape,
                 bool split, Index max_workspace) const {
    const Index rows = p.typical().queries * p.group_heads();
    const Work work{
        .op = p.kOp,
        .kernel = concat("tw_attention_", name(p.dtype()), "_", shape.name()),
        .dtype = p.dtype(),
        .tiles = p.batch() * p.kv_heads() * own_blocks(p, p.queries(), p.group_heads()) *
                 arguments_.tiles.slices.value,
        .steps = ceil_div(most_streamed(p.mask(), p.longest().keys), kSplitUnit),
        .step_flops = 2 * volume(kOwnRows, kSplitUnit, round_up(p.width(), 64) + shape.width),
        .efficiency = shape.efficiency,
        .partial_bytes = attention_partial_bytes(shape.width),
        .partial_share = volume(min(rows, kOwnRows)) / kOwnRows};
    return {device, work, split ? useful_splits(device, work, kLeastSplitSteps) : 1, max_workspace};
  }

  AttentionArguments arguments_;
  Grid grid_;
};

}  // namespace

Offer fused_attention(const AttentionProblem& attention, const Device& device,
                      const Allowance& allowance) {
  if (attention.direction == Direction::kBackward)
    return attention_backward(attention, device, allowance);
  const AttentionShape& shape = allowance.plainest ? kGather : best_shape(attention.call());
  Offer offer;
  for (const bool split : {false, true}) {
    const AttentionPlan plan(device, attention, shape, split, allowance.max_workspace);
    if (split && plan.grid().workspace() == 0) continue;
    offer.configurations.push_back(
        configure(concat(shape.name(), split ? "_split" : ""), precision(device, attention.dtype()),
                  plan, AttentionPlan(device, attention, kGather, split, allowance.max_workspace)));
  }
  return offer;
}

}  // namespace tw::gpu
