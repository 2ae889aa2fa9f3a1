#include "reference/reference.h"

#include <cmath>
#include <numbers>

namespace tw::reference {
namespace {

// Along the whole of a's axis, or at most `most` of it.
double dot(const Tensor& a, const std::byte* a_data, const Sizes& a_start, Index a_axis,
           const Tensor& b, const std::byte* b_data, const Sizes& b_start, Index b_axis,
           Index most = kMaxElements) {
  const Index a_offset = a.offset(a_start), b_offset = b.offset(b_start);
  double sum = 0;
  for (Index k = 0; k < min(a.sizes[a_axis], most); ++k) {
    sum += element(a, a_data, a_offset + k * a.strides[a_axis]) *
           element(b, b_data, b_offset + k * b.strides[b_axis]);
  }
  return sum;
}

// Calls visit(index) with `index` set to each position along the tensor's axes from 2 up to `end`.
template <class Visit>
void for_each_position(const Tensor& tensor, Index end, Sizes index, const Visit& visit) {
  Index count = 1;
  for (Index axis = 2; axis < end; ++axis) count *= tensor.sizes[axis];
  for (Index position = 0; position < count; ++position) {
    for (Index axis = end - 1, rest = position; axis >= 2; --axis) {
      index[axis] = take_digit(rest, tensor.sizes[axis]);
    }
    visit(index);
  }
}

// Calls visit(index) for the start of each row of one channel.
template <class Visit>
void for_each_row(const Tensor& tensor, Index channel, const Visit& visit) {
  Sizes start(tensor.rank());
  start[1] = channel;
  for (; start[0] < tensor.sizes[0]; ++start[0])
    for_each_position(tensor, tensor.rank() - 1, start, visit);
}

// Each direction is a derivative of Σ narrow[n, k, o] · weight[k, c, t] · wide[n, c, i], where
// i = o · stride + t · dilation − pad. The wide tensor is the input, or a transposed one's output.
class ConvSums {
 public:
  ConvSums(const ConvProblem& p, const Buffers& data)
      : p_(p),
        wide_(p.transposed ? p.output : p.input),
        narrow_(p.transposed ? p.input : p.output),
        wide_data_(data[p.transposed ? p.kOutput : p.kInput]),
        narrow_data_(data[p.transposed ? p.kInput : p.kOutput]),
        weight_data_(data[p.kWeight]),
        filters_(p.weight.sizes[0] / p.groups),
        channels_(p.weight.sizes[1]) {}

  double narrow(const Sizes& o) const {
    double sum = 0;
    Sizes i = o;
    for_each_position(p_.weight, p_.weight.rank(), o, [&](Sizes& t) {
      if (!find_wide(o, t, i, wide_.rank())) return;
      t[0] = o[1];
      t[1] = 0;
      i[1] = o[1] / filters_ * channels_;
      sum += dot(p_.weight, weight_data_, t, 1, wide_, wide_data_, i, 1);
    });
    return sum;
  }

  double wide(const Sizes& i) const {
    double sum = 0;
    Sizes o = i;
    for_each_position(p_.weight, p_.weight.rank(), i, [&](Sizes& t) {
      if (!find_narrow(i, t, o)) return;
      t[0] = o[1] = i[1] / channels_ * filters_;
      t[1] = i[1] % channels_;
      sum += dot(p_.weight, weight_data_, t, 0, narrow_, narrow_data_, o, 1, filters_);
    });
    return sum;
  }

  double weight(const Sizes& t) const {
    double sum = 0;
    Sizes i = t;
    i[1] = t[0] / filters_ * channels_ + t[1];
    i.back() = 0;
    const Window& along = p_.windows.back();
    for_each_row(narrow_, t[0], [&](const Sizes& o) {
      if (!find_wide(o, t, i, wide_.rank() - 1)) return;
      i[0] = o[0];
      const Index narrow_row = narrow_.offset(o), wide_row = wide_.offset(i);
      for (Index x = 0; x < narrow_.sizes.back(); ++x) {
        const Index read = x * along.stride + t.back() * along.dilation - along.pad_before;
        if (read < 0 || read >= wide_.sizes.back()) continue;
        sum += element(narrow_, narrow_data_, narrow_row + x * narrow_.strides.back()) *
               element(wide_, wide_data_, wide_row + read * wide_.strides.back());
      }
    });
    return sum;
  }

 private:
  bool find_wide(const Sizes& o, const Sizes& t, Sizes& i, Index end) const {
    for (Index axis = 2; axis < end; ++axis) {
      const Window& window = p_.windows[axis - 2];
      i[axis] = o[axis] * window.stride + t[axis] * window.dilation - window.pad_before;
      if (i[axis] < 0 || i[axis] >= wide_.sizes[axis]) return false;
    }
    return true;
  }

  bool find_narrow(const Sizes& i, const Sizes& t, Sizes& o) const {
    for (Index axis = 2; axis < wide_.rank(); ++axis) {
      const Window& window = p_.windows[axis - 2];
      const Index start = i[axis] + window.pad_before - t[axis] * window.dilation;
      o[axis] = start / window.stride;
      if (start < 0 || start % window.stride != 0 || o[axis] >= narrow_.sizes[axis]) return false;
    }
    return true;
  }

  const ConvProblem& p_;
  const Tensor &wide_, &narrow_;
  const std::byte *wide_data_, *narrow_data_, *weight_data_;
  Index filters_, channels_;  // In a group.
};

double activate(Activation activation, double x) {
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  return activation == Activation::kGelu ? x * std::erfc(-x / std::numbers::sqrt2) / 2 : x;
}

// Zero if the problem lacks the operand.
double optional_element(const ConvProblem& p, const Buffers& data, int slot, const Sizes& index) {
  const Tensor* tensor = p.operands()[slot].tensor;
  return tensor ? element(*tensor, data[slot], tensor->offset(index)) : 0;
}

}  // namespace

double conv(const ConvProblem& p, const Buffers& data, const Sizes& index) {
  const ConvSums sums(p, data);
  const double added = optional_element(p, data, p.kResidual, index);
  if (p.direction == Direction::kWeightGradient) return sums.weight(index) + added;
  const bool forward = p.direction == Direction::kForward;
  const double sum = forward == p.transposed ? sums.wide(index) : sums.narrow(index);
  return activate(p.activation, sum + optional_element(p, data, p.kBias, {index[1]}) + added);
}

double bias_gradient(const ConvProblem& p, const Buffers& data, const Sizes& index) {
  double sum = optional_element(p, data, p.kBiasResidual, index);
  for_each_row(p.output, index[0], [&](const Sizes& at) {
    const Index row = p.output.offset(at);
    for (Index x = 0; x < p.output.sizes.back(); ++x) {
      sum += element(p.output, data[p.kOutput], row + x * p.output.strides.back());
    }
  });
  return sum;
}

double matmul(const MatmulProblem& p, const Buffers& data, const Sizes& output_index) {
  const Index row = p.output.rank() - 2, column = row + 1;
  Sizes a = output_index, b = output_index;
  a[column] = b[row] = 0;
  const double bias = p.bias ? element(*p.bias, data[p.kBias], p.bias->offset({b[column]})) : 0;
  return dot(p.a, data[p.kA], a, column, p.b, data[p.kB], b, row) + bias;
}

}  // namespace tw::reference
