// Attention's backward pass: each query's statistics, and then a launch for each gradient.
#include "gpu/attention_plans.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

using Slot = AttentionProblem::Slot;

constexpr AttentionShape kStreamed{kStreamedGradientSlice, "streamed", 0.4};

const AttentionShape& best_shape(const AttentionCall& call, const Device& device) {
  if (!rows_in_chunks({&call.q, &call.k, &call.v, &call.output_gradient})) return kGather;
  const Index widest = max(call.q.width, call.v.width);
  const AttentionShape& resident = widest <= kNarrow.width ? kNarrow : kResident;
  const Index most_row_bytes = device.has("few_registers") ? 128 : 256;
  const bool fits =
      widest <= resident.width && resident.width * size_of(call.q.dtype) <= most_row_bytes;
  return fits ? resident : kStreamed;
}

Index statistics_bytes(const AttentionProblem& p) {
  return p.batch() * p.heads() * p.queries() * Index{sizeof(RowStatistics)};
}

// Gives the call's tensors their parts in finding one gradient.
void assign_operands(AttentionGradientArguments& a, Slot gradient) {
  const AttentionCall& call = a.call;
  const Heads of_queries[] = {call.q, call.output_gradient}, of_keys[] = {call.k, call.v};
  std::ranges::copy(a.owns_queries ? of_queries : of_keys, a.own);
  std::ranges::copy(a.owns_queries ? of_keys : of_queries, a.streamed);
  if (gradient == Slot::kBiasGradient) {
    a.result = call.bias_gradient;
    if (!a.owns_queries) std::swap(a.result.row_stride, a.result.column_stride);
    return;
  }
  a.factor = a.streamed[gradient == Slot::kVGradient ? 1 : 0];
  a.result = gradient == Slot::kQGradient   ? call.q_gradient
             : gradient == Slot::kKGradient ? call.k_gradient
                                            : call.v_gradient;
  a.result_in_chunks = rows_in_chunks({&a.result});
}

AttentionGradientArguments describe(const AttentionProblem& p, Slot gradient,
                                    const AttentionShape& shape) {
  AttentionGradientArguments a;
  a.call = p.call();
  a.group_heads = divisor(p.group_heads());
  a.statistics = statistics_layout(p);
  Index heads = p.heads();
  if (gradient == Slot::kBiasGradient) {
    const Sizes& sizes = p.bias_gradient->sizes;
    a.owns_queries = sizes[2] == p.queries();
    a.sum = a.owns_queries ? GradientSum::kBiasTile : GradientSum::kBiasSum;
    a.columns = a.owns_queries ? p.keys() : 1;
    a.sequences_summed = divisor(sizes[0] == 1 ? p.batch() : 1);
    a.heads_summed = divisor(sizes[1] == 1 ? p.heads() : 1);
    heads = sizes[1];
  } else {
    a.owns_queries = gradient == Slot::kQGradient;
    a.sum = gradient == Slot::kVGradient ? GradientSum::kWeights : GradientSum::kScores;
    a.columns = gradient == Slot::kVGradient ? p.value_width() : p.width();
    if (!a.owns_queries) {
      a.heads_summed = a.group_heads;
      heads = p.kv_heads();
    }
  }
  // With no heads or no batch to sum, there is nothing to visit, and the gradient is zero.
  if (p.heads() == 0 || p.batch() == 0) a.sequences_summed.value = 0;
  a.tiles = {divisor(ceil_div(a.columns, shape.width)),
             divisor(own_blocks(p, a.owns_queries ? p.queries() : p.keys(), 1)), divisor(heads)};
  return a;
}

class GradientPlan {
 public:
  GradientPlan(const Device& device, const AttentionProblem& p, Slot gradient,
               const AttentionShape& shape, Index max_workspace)
      : gradient_(gradient),
        statistics_bytes_(statistics_bytes(p)),
        arguments_(describe(p, gradient, shape)),
        grid_(make_grid(device, p, shape, max_workspace)) {}

  const Grid& grid() const { return grid_; }

  static bool suits(const Buffers& buffers) {
    return in_chunks(address(buffers[Slot::kQ]), address(buffers[Slot::kK]),
                     address(buffers[Slot::kV]), address(buffers[Slot::kOutputGradient]));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    AttentionGradientArguments a = arguments_;
    AttentionProblem::bind(a.call, buffers);
    assign_operands(a, gradient_);
    a.statistics.data = queue.workspace;
    grid_.run(a.pass, {queue.workspace + statistics_bytes_, queue.stream});
  }

 private:
  Grid make_grid(const Device& device, const AttentionProblem& p, const AttentionShape& shape,
                 Index max_workspace) const {
    const AttentionGradientArguments& a = arguments_;
    const Visibility longest = p.longest();
    Index streamed = most_streamed(longest.mask, a.owns_queries ? longest.keys : longest.queries);
    if (!a.owns_queries && longest.mask.sink_tokens > 0) streamed = longest.queries;
    if (a.sum == GradientSum::kBiasTile) streamed = shape.width;
    const Index terms = round_up(p.width(), 64) +
                        (a.sum == GradientSum::kWeights ? 0 : round_up(p.value_width(), 64));
    const Index batch = gradient_ == Slot::kBiasGradient ? p.bias_gradient->sizes[0] : p.batch();
    const Index steps = ceil_div(streamed, kSplitUnit),
                visits = a.sequences_summed.value * a.heads_summed.value;
    const Work work{
        .op = "attention_gradient",
        .kernel = concat("tw_attention_gradient_", name(p.dtype()), "_", shape.name()),
        .dtype = p.dtype(),
        .tiles = batch * a.tiles.heads.value * a.tiles.blocks.value * a.tiles.slices.value,
        .steps = a.splits_visits() ? visits : steps,
        .step_flops = 2 * volume(kOwnRows, kSplitUnit, terms + shape.width,
                                 a.splits_visits() ? steps : visits),
        .efficiency = shape.efficiency,
        .partial_bytes = attention_partial_bytes(shape.width)};
    return {device, work, useful_splits(device, work, kLeastSplitSteps), max_workspace};
  }

  Slot gradient_;
  Index statistics_bytes_;
  AttentionGradientArguments arguments_;
  Grid grid_;
};

Configuration configure_all(const AttentionProblem& p, const AttentionShape& shape,
                            const Device& device, Index max_workspace) {
  std::vector<Configuration> steps{find_statistics(p, device)};
  for (const Slot gradient :
       {Slot::kQGradient, Slot::kKGradient, Slot::kVGradient, Slot::kBiasGradient}) {
    if (gradient == Slot::kBiasGradient && !p.has_bias_tiles()) continue;
    if (p.operands()[gradient].tensor->elements() == 0) continue;
    // The resident kernels have no registers left for the bias's sums.
    const bool streams = gradient == Slot::kBiasGradient && shape.scores == kResident.scores;
    steps.push_back(
        configure("", precision(device, p.dtype()),
                  GradientPlan(device, p, gradient, streams ? kStreamed : shape, max_workspace),
                  GradientPlan(device, p, gradient, kGather, max_workspace)));
  }
  for (const Slot gradient : {Slot::kSinkGradient, Slot::kBiasGradient}) {
    if (const auto sum = p.row_sum(gradient)) steps.push_back(sum_rows(p, *sum, device));
  }
  Configuration all = chained(shape.name(), std::move(steps));
  if (all.workspace > 0) all.name.insert(0, "split_");
  all.row_workspace = statistics_bytes(p);
  all.workspace += all.row_workspace;
  return all;
}

}  // namespace

Offer attention_backward(const AttentionProblem& attention, const Device& device,
                         const Allowance& allowance) {
  const AttentionShape& shape = allowance.plainest ? kGather : best_shape(attention.call(), device);
  Offer offer{{configure_all(attention, shape, device, 0)}};
  const Configuration split = configure_all(attention, shape, device, allowance.max_workspace);
  if (split.workspace > split.row_workspace) offer.configurations.push_back(split);
  return offer;
}

}  // namespace tw::gpu
