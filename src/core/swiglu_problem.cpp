#include "core/swiglu_problem.h"

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

using enum SwigluProblem::Slot;

// A slot's matrix, as it enters a product. One that the problem lacks has no strides.
struct Factor {
  int slot;
  Index row_stride = 0, column_stride = 0;

  Factor(const SwigluProblem& p, int of) : slot(of) {
    if (!p.has(slot)) return;
    row_stride = p[slot].strides[0];
    column_stride = p[slot].strides[1];
  }
  Factor transposed() const {
    Factor other = *this;
    std::swap(other.row_stride, other.column_stride);
    return other;
  }
};

StridedSlot vector_in(const SwigluProblem& p, int slot) {
  return p.has(slot) ? StridedSlot{slot, p[slot].strides[0]} : StridedSlot{};
}

// output[m, n] = a[m, k] · b[k, n]
Product product(DType dtype, Index m, Index n, Index k, Factor a, Factor b, Factor output) {
  Product p;
  p.dtype = dtype;
  p.m = {.size = m, .a = a.row_stride, .output = output.row_stride};
  p.n = {.size = n, .b = b.column_stride, .output = output.column_stride};
  p.k = {.size = k, .a = a.column_stride, .b = b.row_stride};
  p.a_slot = a.slot;
  p.b_slot = b.slot;
  p.bias_slot = Slots::kAbsent;
  p.output_slot = output.slot;
  return p;
}

std::vector<Product> forward_products(const SwigluProblem& p) {
  const Factor hidden(p, kHidden);
  Product gated =
      product(p.dtype(), p.m(), p.h(), p.k(), {p, kInput}, Factor(p, kW1).transposed(), hidden);
  gated.gate = {.step = GateStep::kApply,
                .second_b_slot = kW2,
                .biases = {vector_in(p, kB1), vector_in(p, kB2)},
                .pre_slots = {kPre1, kPre2}};
  Product last =
      product(p.dtype(), p.m(), p.n(), p.h(), hidden, Factor(p, kW3).transposed(), {p, kOutput});
  last.bias_slot = kB3;
  last.n.bias = vector_in(p, kB3).stride;
  return {gated, last};
}

std::vector<Product> backward_products(const SwigluProblem& p) {
  const DType dtype = p.dtype();
  std::vector<Product> all = {
      product(dtype, p.m(), p.h(), p.n(), {p, kOutputGradient}, {p, kW3}, {p, kHidden})};
  all[0].gate = {.step = GateStep::kDifferentiate,
                 .pre_slots = {kPre1, kPre2},
                 .gradient_slots = {kPre1Gradient, kPre2Gradient}};

  const auto add_layer = [&](int arriving, int input, int weight, int bias) {
    if (!p.has(weight) && !p.has(bias)) return;
    all.push_back(product(dtype, p[arriving].sizes[1], p.has(weight) ? p[input].sizes[1] : 0, p.m(),
                          Factor(p, arriving).transposed(), {p, input}, {p, weight}));
    all.back().row_sums = vector_in(p, bias);
  };
  add_layer(kOutputGradient, kHidden, kW3Gradient, kB3Gradient);
  add_layer(kPre1Gradient, kInput, kW1Gradient, kB1Gradient);
  add_layer(kPre2Gradient, kInput, kW2Gradient, kB2Gradient);
  if (!p.has(kInputGradient)) return all;

  const Factor result(p, kInputGradient);
  all.push_back(product(dtype, p.m(), p.k(), p.h(), {p, kPre1Gradient}, {p, kW1}, result));
  Product second = product(dtype, p.m(), p.k(), p.h(), {p, kPre2Gradient}, {p, kW2}, result);
  second.addend_slot = kInputGradient;
  second.m.addend = second.m.output;
  second.n.addend = second.n.output;
  all.push_back(second);
  return all;
}

}  // namespace

SwigluProblem::Roles SwigluProblem::roles(DType dtype, Index m, Index k, Index h, Index n) const {
  const Need bias = only_if(Direction::kForward, kOptional);
  const Need backward = only_if(Direction::kBackward, kNeeded);
  const Need gradient = only_if(Direction::kBackward, kOptional);
  const Role pre = {
      is_backward() ? kNeeded : kOptional, is_backward() ? kRead : kWritten, dtype, {m, h}};
  const auto in = [&](Need need, const Sizes& sizes) { return Role{need, kRead, dtype, sizes}; };
  const auto out = [&](Need need, const Sizes& sizes) {
    return Role{need, kWritten, dtype, sizes};
  };
  // clang-format off
  return {in(kNeeded, {m, k}),
          in(kNeeded, {h, k}), in(bias, {h}),
          in(kNeeded, {h, k}), in(bias, {h}),
          in(kNeeded, {n, h}), in(bias, {n}),
          pre, pre, out(kNeeded, {m, h}), out(only_if(Direction::kForward, kNeeded), {m, n}),
          in(backward, {m, n}), out(backward, {m, h}), out(backward, {m, h}), out(gradient, {m, k}),
          out(gradient, {h, k}), out(gradient, {h}),
          out(gradient, {h, k}), out(gradient, {h}),
          out(gradient, {n, h}), out(gradient, {n})};
  // clang-format on
}

void SwigluProblem::validate() {
  require_float(leader(kInput, 2, "[rows, features]"), "input");
  leader(kW1, 2, "[hidden, features]");
  leader(kW3, 2, "[outputs, hidden]");
  check(roles(dtype(), m(), k(), h(), n()));
  if (has(kPre1) != has(kPre2)) throw invalid("pre1: goes with pre2; give both or neither");
  const auto require_like = [&](Slot slot, Slot model) {
    if (!has(slot) || (*this)[slot].same_layout((*this)[model])) return;
    throw invalid(kNames[slot], ": must have the strides of ", kNames[model]);
  };
  require_like(kW2, kW1);
  for (const Slot slot : {kPre1, kPre2, kPre1Gradient, kPre2Gradient}) require_like(slot, kHidden);
}

double SwigluProblem::flops() const {
  const double first = 2 * static_cast<double>(m()) * static_cast<double>(h() * k());
  const double last = 2 * static_cast<double>(m()) * static_cast<double>(h() * n());
  if (!is_backward()) return 2 * first + last;
  const auto count = [&](Slot slot) { return has(slot) ? 1 : 0; };
  return first * (2 * count(kInputGradient) + count(kW1Gradient) + count(kW2Gradient)) +
         last * (1 + count(kW3Gradient));
}

std::vector<Product> SwigluProblem::products() const {
  return is_backward() ? backward_products(*this) : forward_products(*this);
}

SwigluProblem SwigluProblem::parse(FieldReader& fields) {
  SwigluProblem p;
  const DType dtype = fields.dtype();
  p.direction = fields.direction({Direction::kForward, Direction::kBackward});
  const Index m = fields.size("m"), k = fields.size("k"), h = fields.size("h");
  p.read(fields, p.roles(dtype, m, k, h, fields.find("n") ? fields.size("n") : k));
  p.validate();
  return p;
}

std::string SwigluProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("m", m());
  line.add("k", k());
  line.add("h", h());
  line.add("n", n());
  return finish(line);
}

}  // namespace tw
