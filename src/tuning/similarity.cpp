#include "tuning/similarity.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/text.h"

namespace tw::tuning {
namespace {

// Of the axes that are longer than one, counted from the last.
Index innermost_axis(const Tensor& tensor) {
  for (Index axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (std::abs(tensor.strides[axis]) == 1) return tensor.rank() - axis;
  }
  return 0;
}

void add_sizes(Outline& outline, auto... sizes) {
  (outline.sizes.push_back(static_cast<double>(sizes)), ...);
}

void describe(const ConvProblem& p, Outline& outline) {
  const bool depthwise = p.groups > 1 && p.group_inputs() == 1;
  outline.kind += concat(p.transposed ? " transposed" : "", depthwise ? " depthwise" : "",
                         " inner=", innermost_axis(p.input), ":", innermost_axis(p.output));
  add_sizes(outline, p.batch(), p.groups, p.group_inputs(), p.group_outputs());
  for (size_t i = 0; i < p.windows.size(); ++i) {
    outline.kind +=
        concat(" ", p.weight.sizes[i + 2], ":", p.windows[i].stride, ":", p.windows[i].dilation);
    add_sizes(outline, p.input.sizes[i + 2]);
  }
}

void describe(const MatmulProblem& p, Outline& outline) {
  outline.kind += concat(" inner=", innermost_axis(p.a), ":", innermost_axis(p.b), ":",
                         innermost_axis(p.output));
  if (p.is_scaled()) {
    outline.kind += concat(" ", name(p.b.dtype), " ", name(p.output.dtype), " ", p.a_scaling.block,
                           " ", p.b_scaling.block);
  }
  add_sizes(outline, p.matrices(), p.m(), p.n(), p.k());
}

void describe(const AttentionProblem& p, Outline& outline) {
  outline.kind += concat(" ", p.width(), ":", p.value_width(), " group=", p.group_heads(),
                         p.causal ? " causal" : "", p.window_left ? " window" : "",
                         p.packed() ? " packed" : "", p.block_table ? " paged" : "");
  if (p.k.dtype != p.dtype()) outline.kind += concat(" ", name(p.k.dtype));
  add_sizes(outline, p.sequences(), p.heads(), p.typical().queries, p.typical().keys);
}

void describe(const SwigluProblem& p, Outline& outline) {
  outline.kind += concat(" inner=", innermost_axis(p[p.kInput]), ":", innermost_axis(p[p.kW1]));
  add_sizes(outline, p.m(), p.k(), p.h(), p.n());
}

void describe(const SparseLinearProblem& p, Outline& outline) {
  outline.kind += concat(" inner=", innermost_axis(p[p.kInput]), ":", innermost_axis(p[p.kOutput]));
  add_sizes(outline, p.m(), p.n(), p.k());
}

// These have few ways to run, so nothing is similar to them.
void describe(const auto& p, Outline& outline) { outline.kind = p.text(); }

}  // namespace

Outline::Outline(const Problem& problem)
    : kind(concat(op(problem), " ", name(dtype(problem)), " ", name(direction(problem)))),
      flops(tw::flops(problem)) {
  std::visit([&](const auto& p) { describe(p, *this); }, problem);
}

std::optional<double> Outline::distance(const Outline& other) const {
  if (kind != other.kind) return std::nullopt;
  if (std::max(flops, other.flops) > kMostFlopsRatio * std::min(flops, other.flops))
    return std::nullopt;
  double sum = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto [less, more] = std::minmax(sizes[i], other.sizes[i]);
    if (less == 0 || more > kMostSizeRatio * less) return std::nullopt;
    sum += std::log(more / less);
  }
  return sum;
}

}  // namespace tw::tuning
