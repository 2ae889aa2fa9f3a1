// An attention problem's line of text.
#include "core/attention_problem.h"
#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

Index read_count(FieldReader& fields, std::string_view key) {
  return parse_integer(fields.find(key).value_or("0"), key);
}

// `sequences=N` makes q packed, and k too unless it is in pages.
void read_sequences(FieldReader& fields, AttentionProblem& p) {
  const auto pages = fields.find("pages_each");
  if (fields.find("sequences")) {
    const Index count = read_count(fields, "sequences");
    p.query_offsets = read_offsets(fields, "cu_seqlens_q", count);
    if (!pages) p.key_offsets = read_offsets(fields, "cu_seqlens_k", count);
  }
  require_tokens(p.q, p.packed(), "q");
  if (pages || fields.find("kv_lengths")) {
    p.lengths = read_integers(fields, "kv_lengths", {p.sequences()});
  }
  if (pages) {
    p.block_table =
        read_integers(fields, "block_table", {p.sequences(), parse_integer(*pages, "pages_each")});
  }
  p.max_queries = read_count(fields, "max_seqlen_q");
  p.max_keys = read_count(fields, "max_seqlen_k");
}

void read_mask(FieldReader& fields, AttentionProblem& p) {
  p.causal = fields.flag("causal");
  const std::string_view align = fields.find("align").value_or("bottom_right");
  if (align != "bottom_right" && align != "top_left") {
    throw invalid("align: ", quote(align), " is neither bottom_right nor top_left");
  }
  if (align == "top_left") p.alignment = Alignment::kTopLeft;
  if (const auto window = fields.find("window")) {
    const auto sides = split(*window, ':');
    if (sides.size() != 2) throw invalid("window: ", quote(*window), " is not LEFT:RIGHT");
    if (!sides[0].empty()) p.window_left = parse_integer(sides[0], "window");
    if (!sides[1].empty()) p.window_right = parse_integer(sides[1], "window");
  }
  p.sink_tokens = read_count(fields, "sink_tokens");
}

void read_gradients(FieldReader& fields, AttentionProblem& p) {
  const auto like = [&](std::string_view name, const Tensor& of) {
    return read_tensor(fields, name, of.dtype, of.sizes);
  };
  p.output_gradient = like("output_gradient", p.output);
  p.q_gradient = like("q_gradient", p.q);
  p.k_gradient = like("k_gradient", p.k);
  p.v_gradient = like("v_gradient", p.v);
  if (fields.flag("lse_gradient")) p.lse_gradient = like("lse_gradient", *p.lse);
  if (p.sink_logits && fields.flag("sink_gradient")) {
    p.sink_gradient = like("sink_gradient", *p.sink_logits);
  }
  if (const auto shape = fields.find("bias_gradient")) {
    const Sizes sizes = *shape == "on" ? p.score_sizes() : parse_sizes(*shape, "bias_gradient");
    p.bias_gradient = read_tensor(fields, "bias_gradient", p.bias.value_or(p.q).dtype, sizes);
  }
  p.accumulate = fields.flag("accumulate");
}

void write_sequences(FieldWriter& line, const AttentionProblem& p) {
  if (p.packed()) line.add("sequences", p.sequences());
  if (p.block_table) line.add("pages_each", p.block_table->sizes[1]);
  write_integers(line, "cu_seqlens_q", p.query_offsets);
  write_integers(line, "cu_seqlens_k", p.key_offsets);
  write_integers(line, "block_table", p.block_table);
  write_optional(line, "kv_lengths", p.lengths);
  if (p.max_queries > 0) line.add("max_seqlen_q", p.max_queries);
  if (p.max_keys > 0) line.add("max_seqlen_k", p.max_keys);
}

void write_mask(FieldWriter& line, const AttentionProblem& p) {
  const auto side = [](const std::optional<Index>& reach) { return reach ? as_text(*reach) : ""; };
  const bool windowed = p.window_left || p.window_right;
  line.flag("causal", p.causal);
  if (windowed) line.add("window", concat(side(p.window_left), ":", side(p.window_right)));
  const bool has_diagonal = p.causal || windowed || p.alibi_slopes;
  const bool square = p.queries() == p.keys() && !p.packed() && !p.lengths;
  if (has_diagonal && !square && p.alignment == Alignment::kTopLeft) line.add("align", "top_left");
  if (p.mask().sink_tokens > 0) line.add("sink_tokens", p.sink_tokens);
}

}  // namespace

AttentionProblem AttentionProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  AttentionProblem p;
  p.direction = fields.direction({Direction::kForward, Direction::kBackward});
  const bool backward = p.direction == Direction::kBackward;
  const Sizes q = parse_sizes(fields.require("q"), "q");
  const auto kv_text = fields.find("kv");
  const Sizes kv = kv_text ? parse_sizes(*kv_text, "kv") : q;
  const auto v_text = fields.find("v");
  p.q = read_tensor(fields, "q", dtype, q);
  const DType cached = parse_dtype(fields.find("kv_dtype").value_or(name(dtype)), "kv_dtype");
  p.k = read_tensor(fields, "k", cached, kv);
  p.v = read_tensor(fields, "v", cached, v_text ? parse_sizes(*v_text, "v") : kv);
  read_sequences(fields, p);
  p.output = read_tensor(fields, "output", dtype, p.output_sizes());
  p.validate_sequences();

  p.bias = read_optional(fields, "bias", dtype, p.score_sizes());
  if (fields.flag("lse") || backward)
    p.lse = read_tensor(fields, "lse", DType::kF32, p.lse_sizes());
  p.sink_logits = read_optional(fields, "sink_logits", DType::kF32, {p.heads()});
  p.alibi_slopes = read_optional(fields, "alibi_slopes", DType::kF32, {p.sequences(), p.heads()});
  p.k_scale = read_optional(fields, "k_scale", DType::kF32, {p.kv_heads()});
  p.v_scale = read_optional(fields, "v_scale", DType::kF32, {p.kv_heads()});
  if (const auto scale = fields.find("scale")) p.given_scale = parse_real(*scale, "scale");
  p.softcap = parse_real(fields.find("softcap").value_or("0"), "softcap");
  p.dropout = parse_real(fields.find("dropout_p").value_or("0"), "dropout_p");
  read_mask(fields, p);
  if (backward) read_gradients(fields, p);
  p.validate();
  return p;
}

std::string AttentionProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("q", q.sizes);
  line.add("kv", k.sizes);
  if (v.sizes != k.sizes) line.add("v", v.sizes);
  if (k.dtype != dtype()) line.add("kv_dtype", name(k.dtype));
  line.flag("k_scale", k_scale.has_value());
  line.flag("v_scale", v_scale.has_value());
  write_sequences(line, *this);
  write_mask(line, *this);
  write_optional(line, "bias", bias);
  write_optional(line, "sink_logits", sink_logits);
  write_optional(line, "alibi_slopes", alibi_slopes);
  if (given_scale) line.add("scale", *given_scale);
  if (softcap != 0) line.add("softcap", softcap);
  if (dropout != 0) line.add("dropout_p", dropout);
  line.flag("lse", lse && direction == Direction::kForward);
  line.flag("lse_gradient", lse_gradient.has_value());
  line.flag("sink_gradient", sink_gradient.has_value());
  if (bias_gradient) line.add("bias_gradient", bias_gradient->sizes);
  line.flag("accumulate", accumulate);
  write_strides(line, operands());
  return line.finish(direction);
}

}  // namespace tw
