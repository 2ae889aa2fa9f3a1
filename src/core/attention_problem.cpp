#include "core/attention_problem.h"

#include <cmath>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

constexpr std::string_view kAxes = "[batch, sequence, heads, width]";

Sizes score_sizes(const AttentionProblem& p) {
  return {p.batch(), p.heads(), p.queries(), p.keys()};
}

Sizes lse_sizes(const AttentionProblem& p) { return {p.batch(), p.heads(), p.queries()}; }

}  // namespace

Sizes AttentionProblem::output_sizes() const {
  require_rank(q, 4, "q", kAxes);
  require_rank(k, 4, "k", kAxes);
  require_rank(v, 4, "v", kAxes);
  if (k.sizes[0] != batch()) throw invalid("k: batch is ", k.sizes[0], ", but q's is ", batch());
  if (k.sizes[3] != width()) {
    throw invalid("k: head width is ", k.sizes[3], ", but q's is ", width());
  }
  if (v.sizes[0] != batch() || v.sizes[1] != keys() || v.sizes[2] != kv_heads()) {
    throw invalid("v: shape ", v.sizes, " must match k's, ", k.sizes, ", in all but head width");
  }
  if (kv_heads() <= 0 ? heads() != 0 : heads() % kv_heads() != 0) {
    throw invalid("k: its ", kv_heads(), " heads do not divide q's ", heads(), " heads");
  }
  if (max(width(), value_width()) > kMaxHeadWidth) {
    throw invalid(width() > kMaxHeadWidth ? "q" : "v", ": head width ", max(width(), value_width()),
                  " is more than the limit of ", kMaxHeadWidth);
  }
  return {batch(), queries(), heads(), value_width()};
}

void AttentionProblem::validate() {
  normalize(q, "q");
  normalize(k, "k");
  normalize(v, "v");
  normalize_output(output, output_sizes(), "output");
  require_dtype(k, dtype(), "k");
  require_dtype(v, dtype(), "v");
  require_dtype(output, dtype(), "output");
  if (bias) {
    normalize(*bias, "bias");
    if (!is_float(bias->dtype)) require_dtype(*bias, DType::kBool, "bias");
    bias = broadcast(*bias, score_sizes(*this), "bias");
  }
  if (lse) {
    normalize_output(*lse, lse_sizes(*this), "lse");
    require_dtype(*lse, DType::kF32, "lse");
  }
  if (!(std::abs(scale()) <= 0x1p127)) throw invalid("scale: ", scale(), " is not a finite f32");
}

Operands AttentionProblem::operands() const {
  return {{{"q", &q},
           {"k", &k},
           {"v", &v},
           {"bias", bias ? &*bias : nullptr},
           {"output", &output, true},
           {"lse", lse ? &*lse : nullptr, true}}};
}

double AttentionProblem::flops() const {
  auto scores = static_cast<double>(queries()) * static_cast<double>(keys());
  if (causal) {
    // The hidden scores are a triangle, less the part of it that lies below the last query.
    const auto triangle = [](Index side) {
      return side <= 0 ? 0 : static_cast<double>(side) * static_cast<double>(side + 1) / 2;
    };
    const Index diagonal = visibility().diagonal, side = keys() - diagonal - 1;
    scores -= triangle(side) - triangle(side - queries()) - triangle(-diagonal - 1);
  }
  return 2 * scores * static_cast<double>(batch() * heads()) *
         static_cast<double>(width() + value_width());
}

double AttentionProblem::scale() const {
  return given_scale.value_or(1 / std::sqrt(static_cast<double>(max(width(), 1))));
}

Visibility AttentionProblem::visibility() const {
  return {keys(), causal, alignment == Alignment::kBottomRight ? keys() - queries() : 0};
}

AttentionProblem AttentionProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  const auto tensor = [&](std::string_view name, DType type, const Sizes& sizes) {
    return fields.strided(name, Tensor::contiguous(type, sizes, name));
  };
  AttentionProblem p;
  const Sizes q = parse_sizes(fields.require("q"), "q");
  const auto kv_text = fields.find("kv");
  const Sizes kv = kv_text ? parse_sizes(*kv_text, "kv") : q;
  const auto v_text = fields.find("v");
  p.q = tensor("q", dtype, q);
  p.k = tensor("k", dtype, kv);
  p.v = tensor("v", dtype, v_text ? parse_sizes(*v_text, "v") : kv);
  p.output = tensor("output", dtype, p.output_sizes());

  if (const auto bias_type = fields.find("bias")) {
    const DType type = *bias_type == "on" ? dtype : parse_dtype(*bias_type, "bias");
    p.bias = tensor("bias", type, score_sizes(p));
  }
  if (fields.flag("lse")) p.lse = tensor("lse", DType::kF32, lse_sizes(p));
  if (const auto scale = fields.find("scale")) p.given_scale = parse_real(*scale, "scale");
  p.causal = fields.flag("causal");
  const std::string_view align = fields.find("align").value_or("bottom_right");
  if (align != "bottom_right" && align != "top_left") {
    throw invalid("align: ", quote(align), " is neither bottom_right nor top_left");
  }
  if (align == "top_left") p.alignment = Alignment::kTopLeft;
  p.direction = fields.direction({Direction::kForward, Direction::kBackward});
  p.validate();
  return p;
}

std::string AttentionProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("q", q.sizes);
  line.add("kv", k.sizes);
  if (v.sizes != k.sizes) line.add("v", v.sizes);
  line.flag("causal", causal);
  if (causal && alignment == Alignment::kTopLeft && queries() != keys()) {
    line.add("align", "top_left");
  }
  if (bias) line.add("bias", name(bias->dtype));
  if (given_scale) line.add("scale", *given_scale);
  line.flag("lse", lse.has_value());
  for (const auto& [name, tensor, is_output] : operands()) {
    if (tensor) line.strides(name, *tensor, Tensor::contiguous(tensor->dtype, tensor->sizes));
  }
  return line.finish(direction);
}

}  // namespace tw
