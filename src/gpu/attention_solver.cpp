// Fused attention: the kernel for the heads' width and layout, and the split over keys.
#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

using Slot = AttentionProblem::Slot;

constexpr Index kLeastSplitSteps = 2;

struct KernelShape {
  Index width;  // Of the output, in one task.
  std::string_view scores;
  double efficiency;

  std::string name() const { return concat(width, "_", scores); }
};

constexpr KernelShape kNarrow{64, "resident", 0.6}, kResident{kWidestResidentHead, "resident", 0.7};
constexpr KernelShape kStreamed{kStreamedSlice, "streamed", 0.4},
    kGather{kGatheredSlice, "gather", 0.15};

Heads heads(const Tensor& tensor, int head_axis) {
  return {{0, tensor.byte_stride(3 - head_axis), tensor.rank() > 3 ? tensor.byte_stride(3) : 0},
          tensor.byte_stride(0),
          tensor.byte_stride(head_axis)};
}

bool rows_in_chunks(const Tensor& t) {
  return t.strides[3] == 1 && in_chunks(t.sizes[3] * size_of(t.dtype), t.byte_stride(0),
                                        t.byte_stride(1), t.byte_stride(2));
}

const KernelShape& best_shape(const AttentionProblem& p) {
  if (!rows_in_chunks(p.q) || !rows_in_chunks(p.k) || !rows_in_chunks(p.v)) return kGather;
  if (p.width() > kWidestResidentHead) return kStreamed;
  return max(p.width(), p.value_width()) <= kNarrow.width ? kNarrow : kResident;
}

BiasType bias_type(DType dtype) {
  if (dtype == DType::kF32) return BiasType::kF32;
  if (dtype == DType::kF16) return BiasType::kF16;
  return dtype == DType::kBf16 ? BiasType::kBf16 : BiasType::kBool;
}

AttentionArguments describe(const AttentionProblem& p, const KernelShape& shape) {
  AttentionArguments a;
  a.rows = p.queries() * p.group_heads();
  a.value_slices = divisor(ceil_div(p.value_width(), shape.width));
  a.row_blocks = divisor(ceil_div(a.rows, kTaskQueries));
  a.kv_heads = divisor(p.kv_heads());
  a.group_heads = divisor(p.group_heads());
  a.width = static_cast<int>(p.width());
  a.value_width = static_cast<int>(p.value_width());
  a.scale = static_cast<float>(p.scale());
  a.visibility = p.visibility();
  a.q = heads(p.q, 2);
  a.k = heads(p.k, 2);
  a.v = heads(p.v, 2);
  a.output = heads(p.output, 2);
  a.output_in_chunks = rows_in_chunks(p.output);
  if (p.lse) a.lse = heads(*p.lse, 1);
  if (p.bias) {
    a.bias = heads(*p.bias, 1);
    a.bias_type = bias_type(p.bias->dtype);
  }
  return a;
}

class AttentionPlan {
 public:
  AttentionPlan(const Device& device, const AttentionProblem& p, const KernelShape& shape,
                bool split)
      : arguments_(describe(p, shape)), grid_(make_grid(device, p, shape, split)) {
    arguments_.split_keys = grid_.split_steps() * kSplitKeyUnit;
  }

  const Grid& grid() const { return grid_; }

  static bool suits(const Buffers& buffers) {
    return in_chunks(address(buffers[Slot::kQ]), address(buffers[Slot::kK]),
                     address(buffers[Slot::kV]));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    AttentionArguments a = arguments_;
    a.q.data = address(buffers[Slot::kQ]);
    a.k.data = address(buffers[Slot::kK]);
    a.v.data = address(buffers[Slot::kV]);
    a.bias.data = address(buffers[Slot::kBias]);
    a.output.data = address(buffers[Slot::kOutput]);
    a.lse.data = address(buffers[Slot::kLse]);
    a.output_in_chunks &= in_chunks(a.output.data);
    grid_.run(a.pass, queue);
  }

 private:
  Grid make_grid(const Device& device, const AttentionProblem& p, const KernelShape& shape,
                 bool split) const {
    const Work work{.op = p.kOp,
                    .kernel = concat("tw_attention_", name(p.dtype()), "_", shape.name()),
                    .dtype = p.dtype(),
                    .tiles = p.batch() * p.kv_heads() * arguments_.row_blocks.value *
                             arguments_.value_slices.value,
                    .steps = ceil_div(p.keys(), kSplitKeyUnit),
                    .step_flops = 2 * volume(kTaskQueries, kSplitKeyUnit,
                                             round_up(p.width(), 64) + shape.width),
                    .efficiency = shape.efficiency,
                    .partial_bytes = attention_partial_bytes(shape.width),
                    .partial_share = volume(min(arguments_.rows, kTaskQueries)) / kTaskQueries};
    return {device, work, split ? useful_splits(device, work, kLeastSplitSteps) : 1};
  }

  AttentionArguments arguments_;
  Grid grid_;
};

}  // namespace

Offer fused_attention(const AttentionProblem& attention, const Device& device) {
  const KernelShape& shape = best_shape(attention);
  Offer offer;
  for (const bool split : {false, true}) {
    const AttentionPlan plan(device, attention, shape, split);
    if (split && plan.grid().workspace() == 0) continue;
    offer.configurations.push_back(configure(concat(shape.name(), split ? "_split" : ""),
                                             precision(device, attention.dtype()), plan,
                                             AttentionPlan(device, attention, kGather, split)));
  }
  return offer;
}

}  // namespace tw::gpu
