#include "reference/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace tw::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double dot(const Tensor& a, const std::byte* a_data, const Sizes& a_start, Index a_axis,
           const Tensor& b, const std::byte* b_data, const Sizes& b_start, Index b_axis) {
  const Index a_offset = a.offset(a_start), b_offset = b.offset(b_start);
  double sum = 0;
  for (Index k = 0; k < a.sizes[a_axis]; ++k) {
    sum += element(a, a_data, a_offset + k * a.strides[a_axis]) *
           element(b, b_data, b_offset + k * b.strides[b_axis]);
  }
  return sum;
}

}  // namespace

double conv(const ConvProblem& p, const Buffers& data, const Sizes& output_index) {
  const Index filter = output_index[1], group = filter / p.group_outputs();
  const Sizes filter_sizes(p.weight.sizes.begin() + 2, p.weight.sizes.end());
  const Index taps = Tensor::contiguous(p.dtype(), filter_sizes).elements();
  Sizes input = {output_index[0], group * p.group_inputs(), 0, 0, 0}, weight = {filter, 0, 0, 0, 0};
  input.resize(p.input.rank());
  weight.resize(p.input.rank());

  double sum = p.bias ? element(*p.bias, data[p.kBias], p.bias->offset({filter})) : 0;
  for (Index tap = 0; tap < taps; ++tap) {
    bool inside = true;
    for (Index axis = p.input.rank() - 1, rest = tap; axis >= 2; --axis) {
      const Window& window = p.windows[axis - 2];
      weight[axis] = take_digit(rest, p.weight.sizes[axis]);
      input[axis] =
          output_index[axis] * window.stride + weight[axis] * window.dilation - window.pad_before;
      inside &= input[axis] >= 0 && input[axis] < p.input.sizes[axis];
    }
    if (inside) sum += dot(p.weight, data[p.kWeight], weight, 1, p.input, data[p.kInput], input, 1);
  }
  return sum;
}

double matmul(const MatmulProblem& p, const Buffers& data, const Sizes& output_index) {
  const Index row = p.output.rank() - 2, column = row + 1;
  Sizes a = output_index, b = output_index;
  a[column] = b[row] = 0;
  const double bias = p.bias ? element(*p.bias, data[p.kBias], p.bias->offset({b[column]})) : 0;
  return dot(p.a, data[p.kA], a, column, p.b, data[p.kB], b, row) + bias;
}

AttentionRow attention(const AttentionProblem& p, const Buffers& data, Index batch, Index query,
                       Index head) {
  const Index kv_head = head / p.group_heads();
  const Index last_key =
      !p.causal ? p.keys()
                : query + (p.alignment == Alignment::kTopLeft ? 0 : p.keys() - p.queries());

  std::vector<std::pair<Index, double>> scores;  // Of the visible keys.
  double peak = -kInfinity;
  for (Index key = 0; key < p.keys() && key <= last_key; ++key) {
    double bias = 0;
    if (p.bias) bias = element(*p.bias, data[p.kBias], p.bias->offset({batch, head, query, key}));
    if (p.bias && p.bias->dtype == DType::kBool) bias = bias != 0 ? 0 : -kInfinity;
    if (bias == -kInfinity) continue;
    const double product = dot(p.q, data[p.kQ], {batch, query, head, 0}, 3, p.k, data[p.kK],
                               {batch, key, kv_head, 0}, 3);
    scores.emplace_back(key, p.scale() * product + bias);
    peak = std::max(peak, scores.back().second);
  }

  double total = 0;
  for (const auto& [key, score] : scores) total += std::exp(score - peak);
  AttentionRow row{std::vector<double>(p.value_width()), peak + std::log(total)};
  for (const auto& [key, score] : scores) {
    const double weight = std::exp(score - peak) / total;
    const Index value = p.v.offset({batch, key, kv_head, 0});
    for (Index d = 0; d < p.value_width(); ++d) {
      row.output[d] += weight * element(p.v, data[p.kV], value + d * p.v.strides[3]);
    }
  }
  return row;
}

}  // namespace tw::reference
