#include "reference/check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/check_attention.h"
#include "reference/check_operators.h"
#include "reference/check_scaled.h"
#include "reference/reference.h"
#include "reference/samples.h"

namespace tw::reference {
namespace {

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
  if (p.is_scaled()) return compare_scaled(p, data, share, result);
  compare_elements(p, p.kOutput, data, share, result, result.output, matmul);
}

// The type whose bound holds. For a narrow result, that is the multiply's.
DType coarsest_type(const Problem& problem, std::string_view precision) {
  if (std::holds_alternative<QuantizeProblem>(problem)) return DType::kF32;
  if (const auto* p = std::get_if<DequantizeProblem>(&problem)) return p->output.dtype;
  const auto* matmul = std::get_if<MatmulProblem>(&problem);
  if (!matmul) return dtype(problem);
  if (is_float(matmul->output.dtype)) return matmul->output.dtype;
  return precision == "f32" ? DType::kF32 : precision == "bf16" ? DType::kBf16 : DType::kF16;
}

}  // namespace

double error_bound(DType dtype) {
  if (dtype == DType::kF32) return 1e-5;
  return dtype == DType::kF16 ? 1e-3 : 6e-3;
}

double error_bound(const Problem& problem, std::string_view family, std::string_view precision) {
  double bound = error_bound(coarsest_type(problem, precision));
  if (family == "winograd" || family == "fft") bound = std::max(bound, 5e-5);
  if (precision == "tf32" || precision == "bf16x3") bound = 1e-3;
  return direction(problem) == Direction::kForward ? bound : 2 * bound;
}

void Deviation::add(double value, double expected) {
  ++count_;
  if (std::isfinite(value) && std::isfinite(expected)) {
    difference_ += (value - expected) * (value - expected);
    reference_ += expected * expected;
    largest_ = std::max(largest_, std::abs(value - expected));
  } else if (value != expected && !(std::isnan(value) && std::isnan(expected))) {
    difference_ = std::numeric_limits<double>::infinity();
  }
}

void Deviation::add_rounded(DType dtype, double value, double expected, double places) {
  if (!is_narrow(dtype) || std::isnan(expected)) return add(value, expected);
  const NarrowFormat format = format_of(dtype);
  expected = std::clamp<double>(expected, -format.largest, format.largest);
  const int binade = std::max(std::ilogb(expected), 1 - static_cast<int>(format.bias));
  const double forgiven = std::ldexp(places, binade - static_cast<int>(format.fraction_bits));
  add(value - std::clamp(value - expected, -forgiven, forgiven), expected);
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

double least_multiply_adds(const Problem& problem) {
  double points = 1;
  for (const auto& [name, tensor, is_output, is_updated] : operands(problem)) {
    if (tensor && is_output) points = std::max(points, double(tensor->elements()));
  }
  if (const auto* p = std::get_if<AttentionProblem>(&problem)) {
    points = double(max(p->batch() * p->queries() * p->heads(), 1));  // It takes whole rows.
  }
  return flops(problem) / 2 * std::min(3 * kEnoughValues / points, 1.0);
}

}  // namespace tw::reference
