#include "reference/check_scaled.h"

#include <bit>
#include <cmath>
#include <set>

#include "reference/samples.h"

namespace tw::reference {
namespace {

double scalar(const std::byte* data) { return data ? read_unaligned<float>(data) : 1; }

double element(const Destination& matrix, Index row, Index column) {
  return read_number(matrix.dtype, matrix.at(row, column >> packing_bits(matrix.dtype)), column);
}

double scale_at(const ScaledMatrix& x, Index row, Index column) {
  const double of_block =
      x.scales.data ? element(x.scales, row / x.block_rows, column / x.block_columns) : 1;
  return of_block * scalar(x.tensor_scale);
}

double value_at(const ScaledMatrix& x, Index row, Index column) {
  return element(x.codes, row, column) * scale_at(x, row, column);
}

double larger(double peak, double x) { return std::isnan(x) ? x : std::max(peak, std::abs(x)); }

// What is quantised. The signs are those that the transform gives each point by itself, and the
// Hadamard matrix is written out, apart from the kernels' butterflies.
double input_at(const Quantizer& q, Index row, Index column) {
  if (!q.rotates) return element(q.values, row, column);
  const Index first = column / kHadamardPoints * kHadamardPoints;
  double sum = 0;
  for (unsigned i = 0; i < kHadamardPoints; ++i) {
    float impulse[kHadamardPoints] = {};
    impulse[i] = 1;
    hadamard(impulse);
    const bool odd = std::popcount(i & static_cast<unsigned>(column - first)) % 2 != 0;
    sum += std::copysign(0.25, impulse[0]) * (odd ? -1 : 1) * element(q.values, row, first + i);
  }
  return sum;
}

double peak_of(const Quantizer& q, const Interval& rows, const Interval& columns) {
  double peak = 0;
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index column = columns.begin; column < columns.end; ++column) {
      peak = larger(peak, input_at(q, row, column));
    }
  }
  return peak;
}

double or_one(double scale) { return scale > 0 && std::isfinite(scale) ? scale : 1; }

void check_scale(const Quantizer& q, Index i, Index j, Deviation& deviation) {
  const ScaledMatrix& x = q.result;
  const double peak = peak_of(q, Interval{0, q.rows}.block(i, x.block_rows),
                              Interval{0, q.columns}.block(j, x.block_columns));
  double scale = peak / q.format.largest / scalar(x.tensor_scale);
  const bool keeps_nan = std::isnan(peak) && q.format.nan_code == 0;
  if (x.scales.dtype == DType::kF32 && !keeps_nan) scale = or_one(scale);
  if (x.scales.dtype == DType::kE8m0 || q.power_of_two) {
    scale = std::exp2(std::clamp(std::ceil(std::log2(scale)), -127.0, 127.0));
  }
  deviation.add_rounded(x.scales.dtype, element(x.scales, i, j), scale);
}

void check_result(const Quantizer& q, double share, Comparison& result) {
  const ScaledMatrix& x = q.result;
  std::set<std::pair<Index, Index>> checked;
  for_each_point({q.rows, q.columns}, share, result, [&](const Sizes& at) {
    const double scale = scale_at(x, at[0], at[1]);
    double expected = input_at(q, at[0], at[1]) * (scale == 0 ? 0 : 1 / scale);
    if (std::isnan(expected) && q.format.nan_code == 0) expected = 0;
    result.output.add_rounded(x.codes.dtype, element(x.codes, at[0], at[1]), expected,
                              q.seed ? 1 : 0.5);
    const Index i = at[0] / x.block_rows, j = at[1] / x.block_columns;
    if (q.finds_scales && checked.emplace(i, j).second) check_scale(q, i, j, result.second);
  });
  if (!q.amax && !q.measures_tensor()) return;
  const double peak = peak_of(q, {0, q.rows}, {0, q.columns});
  // Each is checked as a ratio, or the blocks' scales would outweigh it.
  const auto check = [&](double value, double expected) {
    const double unit = or_one(expected);
    result.output.add(value / unit * q.format.largest, expected / unit * q.format.largest);
  };
  if (q.amax) check(scalar(q.amax), peak);
  if (q.measures_tensor()) check(scalar(x.tensor_scale), or_one(peak / q.format.largest / 448));
}

}  // namespace

void compare_scaled(const MatmulProblem& p, const Buffers& data, double share, Comparison& result) {
  double peak = 0;
  for_each_point({p.matrices(), p.m(), p.n()}, share, result, [&](const Sizes& at) {
    const ScaledProduct one = p.scaled_product(data, at[0]);
    double sum = one.bias.data ? element(one.bias, at[1], at[2]) : 0;
    for (Index k = 0; k < one.terms; ++k) {
      sum += value_at(one.left, at[1], k) * value_at(one.right, at[2], k);
    }
    peak = larger(peak, sum);
    result.output.add_rounded(one.output.dtype, element(one.output, at[1], at[2]),
                              sum / scalar(one.output_scale));
  });
  if (!p.amax) return;
  const double amax = scalar(data[p.kAmax]);
  result.second.add(amax, result.sampled ? larger(peak, amax) : peak);
}

void compare_to(const QuantizeProblem& p, const Buffers& data, double share, Comparison& result) {
  const Buffers present = without_empty(p, data);
  for (Index i = 0; i < p.results(); ++i) check_result(p.quantizer(i, present), share, result);
}

void compare_to(const DequantizeProblem& p, const Buffers& data, double share, Comparison& result) {
  const Quantizer q = p.quantizer(data);
  for_each_point(p.output.sizes, share, result, [&](const Sizes& at) {
    result.output.add(element(q.values, at[0], at[1]), value_at(q.result, at[0], at[1]));
  });
}

}  // namespace tw::reference
