// Each stage is compared with what its stored inputs give, so that a sample of points stays cheap.
#include <cmath>

#include "reference/check_operators.h"
#include "reference/samples.h"

namespace tw::reference {
namespace {

using enum SwigluProblem::Slot;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double sum(Index count, const auto& term) {
  double total = 0;
  for (Index t = 0; t < count; ++t) total += term(t);
  return total;
}

void forward(const SwigluProblem& p, const Values& at, const auto& expect) {
  const auto linear = [&](int input, int weight, int bias) {
    return [=, &p](Index i, Index j) {
      return at(bias, j) +
             sum(p[weight].sizes[1], [&](Index t) { return at(input, i, t) * at(weight, j, t); });
    };
  };
  const auto pre1 = linear(kInput, kW1, kB1), pre2 = linear(kInput, kW2, kB2);
  expect(kPre1, pre1);
  expect(kPre2, pre2);
  expect(kHidden, [&](Index i, Index j) {
    const double x = pre1(i, j);
    return x * sigmoid(x) * pre2(i, j);
  });
  expect(kOutput, linear(kHidden, kW3, kB3));
}

void backward(const SwigluProblem& p, const Values& at, const auto& expect) {
  const auto silu = [&](Index i, Index j) { return at(kPre1, i, j) * sigmoid(at(kPre1, i, j)); };
  const auto through = [&](int arriving, int weight, Index i, Index j) {
    return sum(p[weight].sizes[0], [&](Index t) { return at(arriving, i, t) * at(weight, t, j); });
  };
  expect(kHidden, [&](Index i, Index j) { return silu(i, j) * at(kPre2, i, j); });
  expect(kPre1Gradient, [&](Index i, Index j) {
    const double x = at(kPre1, i, j), slope = sigmoid(x) * (1 + x * (1 - sigmoid(x)));
    return through(kOutputGradient, kW3, i, j) * at(kPre2, i, j) * slope;
  });
  expect(kPre2Gradient,
         [&](Index i, Index j) { return through(kOutputGradient, kW3, i, j) * silu(i, j); });
  expect(kInputGradient, [&](Index i, Index j) {
    return through(kPre1Gradient, kW1, i, j) + through(kPre2Gradient, kW2, i, j);
  });
  const auto layer = [&](int arriving, int input, int weight, int bias) {
    expect(weight, [&](Index i, Index j) {
      return sum(p.m(), [&](Index t) { return at(arriving, t, i) * at(input, t, j); });
    });
    expect(bias,
           [&](Index i, Index) { return sum(p.m(), [&](Index t) { return at(arriving, t, i); }); });
  };
  layer(kPre1Gradient, kInput, kW1Gradient, kB1Gradient);
  layer(kPre2Gradient, kInput, kW2Gradient, kB2Gradient);
  layer(kOutputGradient, kHidden, kW3Gradient, kB3Gradient);
}

}  // namespace

void compare_to(const SwigluProblem& p, const Buffers& data, double share, Comparison& result) {
  const Values at(p, data);
  const auto expect = [&](int slot, const auto& expected) {
    if (!p.has(slot)) return;
    // The parameters' gradients are sums over the rows, and so larger than the rest.
    Deviation& deviation = slot >= kW1Gradient ? result.second : result.output;
    for_each_point(p[slot].sizes, share, result, [&](const Sizes& index) {
      const Index j = index.size() == 2 ? index[1] : 0;
      deviation.add(at(slot, index[0], j), expected(index[0], j));
    });
  };
  p.is_backward() ? backward(p, at, expect) : forward(p, at, expect);
}

}  // namespace tw::reference
