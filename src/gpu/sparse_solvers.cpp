// Pruning to 2:4, and the product with the result.
#include "core/text.h"
#include "gpu/kernels/sparsify_arguments.h"
#include "gpu/solvers.h"
#include "gpu/tiled_product.h"

namespace tw::gpu {
namespace {

using enum SparseLinearProblem::Slot;

constexpr Index kLeastSplitSteps = 4;
// The sparse kernels cast word_stride to 32 bits.
constexpr Index kMostOutputs = Index{1} << 29;

// The weight is the left operand, so the kernel's rows are the output's columns.
class SparsePlan {
 public:
  SparsePlan(const Device& device, const SparseLinearProblem& p, Fetch input, bool split,
             Index max_workspace)
      : p_(p),
        input_(input),
        is_native_(input != Fetch::gather && p.dtype() != DType::kF32 &&
                   device.has("matrix_sparse")),
        grid_(make_grid(device, split, max_workspace)) {
    arguments_.split_steps = grid_.split_steps();
  }

  const Grid& grid() const { return grid_; }
  Index side() const { return input_ == Fetch::gather ? 64 : 128; }
  const char* method() const { return is_native_ ? "sparse" : "expanded"; }

  static bool suits(const Buffers& buffers) {
    return in_chunks(address(buffers[kInput]), address(buffers[kValues]),
                     address(buffers[kPositions]));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    SparseArguments a = arguments_;
    a.left = as_argument(p_.matrix(kValues, buffers));
    a.right = as_argument(p_.matrix(kInput, buffers));
    a.bias = as_argument(p_.matrix(kBias, buffers).transposed());
    a.output = as_argument(p_.matrix(kOutput, buffers).transposed());
    a.output_in_chunks = runs_in_chunks(a.rows, a.output.row_stride, size_of(p_.dtype()),
                                        a.output.column_stride, a.output.data);
    a.positions = address(buffers[kPositions]);
    a.word_stride = p_[kPositions].byte_stride(0);
    grid_.run(a.pass, queue);
  }

 private:
  Grid make_grid(const Device& device, bool split, Index max_workspace) {
    const DType dtype = p_.dtype();
    const Index sums = side() * side(), terms = step_terms(dtype) * (is_native_ ? 2 : 1);
    SparseArguments& a = arguments_;
    a.rows = p_.n();
    a.columns = p_.m();
    a.terms = p_.k();
    a.steps = ceil_div(a.terms, terms);
    const bool gathers = input_ == Fetch::gather;
    const Work work{
        .op = SparseLinearProblem::kOp,
        .kernel = concat("tw_", method(), "_linear_", name(dtype), "_", side(), "_along_terms_",
                         fetch_name(input_)),
        .dtype = dtype,
        .tiles = cut_into_tiles(a, side(), side()),
        .steps = a.steps,
        .step_flops = 2 * volume(sums, min(a.steps, 1) * terms),
        .efficiency = is_native_ ? 1.8
                      : gathers  ? 0.5
                                 : 0.9,
        .partial_bytes = 4 * sums,
        .partial_share = volume(min(a.columns, side())) / volume(side()),
        .slices = sums / kSliceSums,
        .bytes = volume(p_[kValues].elements() + p_[kInput].elements() + p_[kOutput].elements(),
                        size_of(dtype)),
        .step_gathers = gathers ? volume(1.5, side(), terms) : 0};
    return {device, work, split ? useful_splits(device, work, kLeastSplitSteps) : 1, max_workspace};
  }

  SparseLinearProblem p_;
  Fetch input_;
  bool is_native_;
  SparseArguments arguments_;
  Grid grid_;
};

}  // namespace

Offer sparse_linear(const SparseLinearProblem& p, const Device& device,
                    const Allowance& allowance) {
  const Matrix input = matrix(0, p[kInput].byte_stride(0), p[kInput].byte_stride(1));
  const Fetch best = allowance.plainest || p.n() > kMostOutputs
                         ? Fetch::gather
                         : fetch_for(input, p.m(), p.k(), size_of(p.dtype()));
  Offer offer;
  for (const bool split : {false, true}) {
    const SparsePlan plan(device, p, best, split, allowance.max_workspace);
    if (split && plan.grid().workspace() == 0) continue;
    offer.configurations.push_back(
        configure(concat(plan.side(), "x", plan.side(), split ? "_split_" : "_", plan.method(), "_",
                         fetch_name(best)),
                  precision(device, p.dtype()), plan,
                  SparsePlan(device, p, Fetch::gather, split, allowance.max_workspace)));
  }
  return offer;
}

Offer sparsify(const SparsifyProblem& p, const Device& device, const Allowance& /*allowance*/) {
  const Sizes& sizes = p.matrix().sizes;
  const Index across = ceil_div(sizes[1], kPrunedSide);
  const Grid grid(device,
                  {.op = "sparsify",
                   .kernel = "tw_sparsify",
                   .tiles = ceil_div(sizes[0], kPrunedSide) * across,
                   .steps = 1,
                   .bytes = volume(2, p.flops(), size_of(p.dtype())),
                   .multiplier = Multiplier::kFma},
                  1);
  const auto arguments = [=](const Buffers& buffers, const Queue&) {
    SparsifyArguments a{.pass = {}, .call = p.call(buffers), .across = divisor(across)};
    a.input_in_chunks = rows_in_chunks(a.call.input, a.call.columns);
    a.dense_in_chunks = rows_in_chunks(a.call.dense, a.call.columns);
    a.values_in_chunks = in_chunks(address(buffers[p.kValues]), address(buffers[p.kValuesT]));
    return a;
  };
  return {{configure("squares", grid, arguments)}};
}

}  // namespace tw::gpu
