#include "reference/check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "reference/reference.h"

namespace tw::reference {
namespace {

template <class Visit>
void for_each_sample(const Sizes& sizes, Index samples, const Visit& visit) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a check must repeat.
  const Index rank = std::ssize(sizes);
  Sizes index(rank);
  for (Index corner = 0; corner < Index{1} << min(rank, 6); ++corner) {
    for (Index axis = 0; axis < rank; ++axis) {
      index[axis] = (corner >> (rank - 1 - axis) % 6) % 2 * (sizes[axis] - 1);
    }
    visit(index);
  }
  for (Index sample = 0; sample < samples; ++sample) {
    for (Index axis = 0; axis < rank; ++axis) index[axis] = Index(random() % sizes[axis]);
    const Index face = sample % (4 * rank);
    if (face < 2 * rank) index[face / 2] = face % 2 * (sizes[face / 2] - 1);
    visit(index);
  }
}

template <class Visit>
void for_each_point(const Sizes& sizes, double share, Comparison& result, const Visit& visit) {
  const Index count = Tensor::contiguous(DType::kF32, sizes).elements();
  const auto affordable = static_cast<Index>(std::min(share, 1.0) * static_cast<double>(count));
  const Index samples = max(affordable, 2 * kEnoughValues);
  if (samples < count) {
    result.sampled = true;
    return for_each_sample(sizes, samples, visit);
  }
  for (Index position = 0; position < count; ++position) visit(unravel(position, sizes));
}

template <class P>
void compare_elements(const P& p, int slot, const Buffers& data, double share, Comparison& result,
                      Deviation& deviation,
                      double (*expected)(const P&, const Buffers&, const Sizes&)) {
  const Tensor& tensor = *p.operands()[slot].tensor;
  for_each_point(tensor.sizes, share, result, [&](const Sizes& index) {
    deviation.add(element(tensor, data[slot], tensor.offset(index)), expected(p, data, index));
  });
}

void compare_to(const ConvProblem& p, const Buffers& data, double share, Comparison& result) {
  compare_elements(p, p.result_slot(), data, share, result, result.output, conv);
  if (!p.bias || p.direction != Direction::kWeightGradient) return;
  // A few sums are too few to average over, so they count with the weight's, which are as long.
  Deviation& deviation = p.bias->elements() < kEnoughValues ? result.output : result.second;
  compare_elements(p, p.kBias, data, share, result, deviation, bias_gradient);
}

void compare_to(const MatmulProblem& p, const Buffers& data, double share, Comparison& result) {
  compare_elements(p, p.kOutput, data, share, result, result.output, matmul);
}

void compare_to(const AttentionProblem& p, const Buffers& data, double share, Comparison& result) {
  for_each_point({p.batch(), p.queries(), p.heads()}, share, result, [&](const Sizes& at) {
    const AttentionRow row = attention(p, data, at[0], at[1], at[2]);
    const Index start = p.output.offset({at[0], at[1], at[2], 0});
    for (Index d = 0; d < p.value_width(); ++d) {
      result.output.add(element(p.output, data[p.kOutput], start + d * p.output.strides[3]),
                        row.output[d]);
    }
    if (!p.lse) return;
    result.second.add(element(*p.lse, data[p.kLse], p.lse->offset({at[0], at[2], at[1]})), row.lse);
  });
}

}  // namespace

double error_bound(DType dtype) {
  if (dtype == DType::kF32) return 1e-5;
  return dtype == DType::kF16 ? 1e-3 : 6e-3;
}

double error_bound(const Problem& problem, std::string_view family, std::string_view precision) {
  double bound = error_bound(dtype(problem));
  if (family == "winograd" || family == "fft") bound = std::max(bound, 5e-5);
  if (precision == "tf32" || precision == "bf16x3") bound = 1e-3;
  return direction(problem) == Direction::kForward ? bound : 2 * bound;
}

void Deviation::add(double value, double expected) {
  ++count_;
  if (std::isfinite(value) && std::isfinite(expected)) {
    difference_ += (value - expected) * (value - expected);
    reference_ += expected * expected;
  } else if (value != expected && !(std::isnan(value) && std::isnan(expected))) {
    difference_ = std::numeric_limits<double>::infinity();
  }
}

double Deviation::relative() const {
  return difference_ == 0 ? 0 : std::sqrt(difference_ / reference_);
}

double Comparison::error() const { return std::max(output.relative(), second.relative()); }

void compare(const Problem& problem, const Buffers& data, double multiply_adds,
             Comparison& result) {
  // Finding an output costs about as much as a few dozen terms of its sum.
  double cost = flops(problem) / 2;
  for (const Operand& operand : operands(problem)) {
    if (operand.tensor && operand.is_output) cost += 32 * double(operand.tensor->elements());
  }
  const double share = multiply_adds / std::max(cost, 1.0);
  std::visit([&](const auto& p) { compare_to(p, data, share, result); }, problem);
}

}  // namespace tw::reference
