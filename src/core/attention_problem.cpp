#include "core/attention_problem.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace tw {
namespace {

bool is_between(double x, double least, double most) { return x >= least && x <= most; }

// The pairs of a query and a key before `keys` in which key ≤ query + reach.
double pairs_up_to(Index queries, Index keys, Index reach) {
  const auto triangle = [](Index side) {
    return side <= 0 ? 0 : static_cast<double>(side) * static_cast<double>(side + 1) / 2;
  };
  reach = clamp(reach, -queries, keys);
  return triangle(queries + reach) - triangle(reach) - triangle(queries + reach - keys) +
         triangle(reach - keys);
}

double visible_pairs(const Visibility& v) {
  const Index behind = v.diagonal() - v.mask.left - 1;
  return pairs_up_to(v.queries, v.keys, v.diagonal() + v.mask.right) -
         pairs_up_to(v.queries, v.keys, behind) +
         pairs_up_to(v.queries, min(v.keys, v.mask.sink_tokens), behind);
}

}  // namespace

Index AttentionProblem::sequences() const {
  return packed() ? count_sequences(*query_offsets, "cu_seqlens_q") : q.sizes[0];
}

Index AttentionProblem::keys() const {
  const Index rows = size_from_end(k, 3);
  return block_table ? rows * block_table->sizes[1] : rows;
}

Sizes AttentionProblem::score_sizes() const { return {batch(), heads(), queries(), keys()}; }

Sizes AttentionProblem::lse_sizes() const {
  return packed() ? Sizes{heads(), queries()} : Sizes{batch(), heads(), queries()};
}

Sizes AttentionProblem::output_sizes() const {
  if (key_offsets && (!packed() || block_table)) {
    throw invalid("cu_seqlens_k: ", packed() ? "pages have no offsets" : "needs cu_seqlens_q");
  }
  if (packed() && !key_offsets && !block_table) {
    throw invalid("cu_seqlens_q: needs cu_seqlens_k or a block_table");
  }
  require_tokens(q, packed(), "q");
  require_tokens(k, key_offsets.has_value(), "k");
  require_tokens(v, key_offsets.has_value(), "v");
  if (!packed() && !block_table && k.sizes[0] != batch()) {
    throw invalid("k: batch is ", k.sizes[0], ", but q's is ", batch());
  }
  if (k.sizes.back() != width()) {
    throw invalid("k: head width is ", k.sizes.back(), ", but q's is ", width());
  }
  if (!std::equal(k.sizes.begin(), k.sizes.end() - 1, v.sizes.begin())) {
    throw invalid("v: shape ", v.sizes, " must match k's, ", k.sizes, ", in all but head width");
  }
  if (kv_heads() <= 0 ? heads() != 0 : heads() % kv_heads() != 0) {
    throw invalid("k: its ", kv_heads(), " heads do not divide q's ", heads(), " heads");
  }
  Sizes sizes = q.sizes;
  sizes.back() = value_width();
  return sizes;
}

void AttentionProblem::validate() {
  normalize(q, "q");
  normalize(k, "k");
  normalize(v, "v");
  normalize_output(output, output_sizes(), "output");
  if (!is_fp8(k.dtype)) require_dtype(k, dtype(), "k");
  require_dtype(v, k.dtype, "v");
  normalize_cache_scale(k_scale, k, "k_scale");
  normalize_cache_scale(v_scale, v, "v_scale");
  require_dtype(output, dtype(), "output");
  validate_sequences();
  if (bias) {
    if (bias->dtype != DType::kBool) normalize_floats(bias, "bias");
    normalize(*bias, "bias");
    bias = broadcast(*bias, score_sizes(), "bias");
  }
  if (lse) {
    normalize_output(*lse, lse_sizes(), "lse");
    require_dtype(*lse, DType::kF32, "lse");
  }
  validate_options();
  validate_gradients();
}

void AttentionProblem::validate_sequences() {
  normalize_integers(query_offsets, {sequences() + 1}, "cu_seqlens_q");
  normalize_integers(key_offsets, {sequences() + 1}, "cu_seqlens_k");
  normalize_integers(lengths, {sequences()}, "kv_lengths");
  normalize_integers(block_table, {sequences(), -1}, "block_table");
  if (block_table) {
    if (!lengths) throw invalid("block_table: needs kv_lengths");
    check_sizes({block_table->sizes[1], k.sizes[1]}, "block_table");
  }
}

void AttentionProblem::validate_options() {
  if (!(std::abs(scale()) <= 0x1p127)) throw invalid("scale: ", scale(), " is not a finite f32");
  if (softcap != 0 && !is_between(softcap, 0x1p-126, 0x1p126)) {
    throw invalid("softcap: ", softcap, " is not a positive, finite f32");
  }
  if (!is_between(dropout, 0, 1)) throw invalid("dropout_p: ", dropout, " is not from 0 to 1");
  const std::pair<const char*, Index> counts[] = {{"window", window_left.value_or(0)},
                                                  {"window", window_right.value_or(0)},
                                                  {"sink_tokens", sink_tokens},
                                                  {"max_seqlen_q", max_queries},
                                                  {"max_seqlen_k", max_keys}};
  for (const auto& [what, count] : counts) {
    if (count < 0) throw invalid(what, ": ", count, " is negative");
  }
  normalize_floats(sink_logits, "sink_logits");
  if (sink_logits && sink_logits->sizes != Sizes{heads()}) {
    throw invalid("sink_logits: shape is ", sink_logits->sizes, ", but q has ", heads(), " heads");
  }
  normalize_floats(alibi_slopes, "alibi_slopes");
  if (alibi_slopes) alibi_slopes = broadcast(*alibi_slopes, {sequences(), heads()}, "alibi_slopes");
  if (dropout > 0) seed = Tensor{DType::kI64, {1}, {0}};
}

void AttentionProblem::validate_gradients() {
  if (direction == Direction::kForward) {
    const Operands all = operands();
    for (size_t slot = kOutputGradient; slot <= kSinkGradient; ++slot) {
      if (all[slot].tensor) throw invalid(all[slot].name, ": only the backward pass takes it");
    }
    if (accumulate) throw invalid("accumulate: only the backward pass takes it");
    return;
  }
  if (block_table) throw invalid("block_table: paged attention has no backward pass");
  if (k.dtype != dtype()) throw invalid("k: attention on an FP8 cache has no backward pass");
  if (!lse) throw invalid("lse: the backward pass needs the forward pass's");
  const auto like = [](std::optional<Tensor>& gradient, const Tensor* of, std::string_view what,
                       bool required, bool written) {
    if (!gradient && required) throw invalid(what, ": the backward pass needs it");
    if (!gradient) return;
    if (!of) throw invalid(what, ": is the gradient of a tensor that the problem lacks");
    require_sizes(*gradient, of->sizes, what);
    require_dtype(*gradient, of->dtype, what);
    normalize(*gradient, what);
    if (written) require_no_overlap(*gradient, what);
  };
  like(output_gradient, &output, "output_gradient", /*required=*/true, /*written=*/false);
  like(lse_gradient, &*lse, "lse_gradient", /*required=*/false, /*written=*/false);
  like(q_gradient, &q, "q_gradient", /*required=*/true, /*written=*/true);
  like(k_gradient, &k, "k_gradient", /*required=*/true, /*written=*/true);
  like(v_gradient, &v, "v_gradient", /*required=*/true, /*written=*/true);
  like(sink_gradient, pointer(sink_logits), "sink_gradient", /*required=*/false, /*written=*/true);
  if (!bias_gradient) return;
  if (!bias || !is_float(bias->dtype)) throw invalid("bias_gradient: needs a bias of a float type");
  require_dtype(*bias_gradient, bias->dtype, "bias_gradient");
  normalize_output(*bias_gradient, bias_gradient->sizes, "bias_gradient");
  Tensor whole = broadcast(*bias_gradient, score_sizes(), "bias_gradient");
  whole.sizes.assign(whole.rank() - bias_gradient->rank(), 1);
  whole.sizes.insert(whole.sizes.end(), bias_gradient->sizes.begin(), bias_gradient->sizes.end());
  bias_gradient = whole;
}

void AttentionProblem::check_contents(const Buffers& host) const {
  if (!packed() && !lengths) return;
  AttentionCall bound = call();
  bind(bound, host);
  const Sequences& all = bound.sequences;
  check_offsets(all.query_offsets, all.count, queries(), max_queries, "cu_seqlens_q");
  check_offsets(all.key_offsets, all.count, keys(), max_keys, "cu_seqlens_k");
  for (Index index = 0; lengths && index < all.count; ++index) {
    const Sequence sequence = all.find<HostMemory>(index);
    check_length(all, index, 0, sequence.stored_keys);
    // A page that has left every window may have been given back.
    for (const Zone zone : {Zone::kSinks, Zone::kWindow}) {
      if (sequence.queries == 0) break;
      check_pages(all, index,
                  bound.visibility(sequence).keys_seen_by_any(zone, {0, sequence.queries}));
    }
  }
}

Operands AttentionProblem::operands() const {
  const bool forward = direction == Direction::kForward;
  return {{{"q", &q},
           {"k", &k},
           {"v", &v},
           {"bias", pointer(bias)},
           {"output", &output, forward},
           {"lse", pointer(lse), forward},
           {"sink_logits", pointer(sink_logits)},
           {"alibi_slopes", pointer(alibi_slopes)},
           {"cu_seqlens_q", pointer(query_offsets)},
           {"cu_seqlens_k", pointer(key_offsets)},
           {"kv_lengths", pointer(lengths)},
           {"block_table", pointer(block_table)},
           {"seed", pointer(seed)},
           {"output_gradient", pointer(output_gradient)},
           {"lse_gradient", pointer(lse_gradient)},
           {"q_gradient", pointer(q_gradient), true, accumulate},
           {"k_gradient", pointer(k_gradient), true, accumulate},
           {"v_gradient", pointer(v_gradient), true, accumulate},
           {"bias_gradient", pointer(bias_gradient), true, accumulate},
           {"sink_gradient", pointer(sink_gradient), true, accumulate},
           {"k_scale", pointer(k_scale)},
           {"v_scale", pointer(v_scale)}}};
}

double AttentionProblem::flops() const {
  const Index terms =
      direction == Direction::kForward ? width() + value_width() : 3 * width() + 2 * value_width();
  return 2 * visible_pairs(typical()) * static_cast<double>(sequences()) *
         static_cast<double>(heads()) * static_cast<double>(terms);
}

double AttentionProblem::scale() const {
  return given_scale.value_or(1 / std::sqrt(static_cast<double>(max(width(), 1))));
}

Mask AttentionProblem::mask() const {
  const auto reach = [](const std::optional<Index>& side) {
    return min(side.value_or(Mask::kUnbounded), Mask::kUnbounded);
  };
  return {reach(window_left), causal ? 0 : reach(window_right),
          window_left ? reach(sink_tokens) : 0, alignment == Alignment::kTopLeft};
}

Visibility AttentionProblem::typical() const {
  const Index count = max(sequences(), 1);
  return {mask(), packed() ? ceil_div(queries(), count) : queries(),
          key_offsets ? ceil_div(keys(), count) : longest().keys};
}

Visibility AttentionProblem::longest() const {
  const auto at_most = [](Index rows, Index limit) { return limit > 0 ? min(rows, limit) : rows; };
  return {mask(), at_most(queries(), packed() ? max_queries : 0),
          at_most(keys(), key_offsets || block_table ? max_keys : 0)};
}

AttentionProblem AttentionProblem::forward_pass() const {
  AttentionProblem p = *this;
  p.output_gradient = p.lse_gradient = p.q_gradient = p.k_gradient = p.v_gradient = std::nullopt;
  p.bias_gradient = p.sink_gradient = std::nullopt;
  p.accumulate = false;
  p.direction = Direction::kForward;
  return p;
}

AttentionCall AttentionProblem::call() const {
  const auto threshold =
      static_cast<std::uint32_t>(std::min(std::ceil(dropout * 0x1p32), 0x1p32 - 1));
  const Index pages = block_table ? k.sizes[0] : 0;
  return {.sequences = {.count = sequences(),
                        .query_rows = queries(),
                        .key_rows = block_table && pages == 0 ? 0 : keys(),
                        .pages = pages,
                        .page_size = block_table ? k.sizes[1] : 0,
                        .query_offsets = as_heads(query_offsets, "S"),
                        .key_offsets = as_heads(key_offsets, "S"),
                        .lengths = as_heads(lengths, "S"),
                        .block_table = as_heads(block_table, "SR")},
          .mask = mask(),
          .heads = heads(),
          .kv_heads = kv_heads(),
          .group_heads = group_heads(),
          .scale = static_cast<float>(scale()),
          .softcap = static_cast<float>(softcap),
          .dropout = {threshold, dropout < 1 ? static_cast<float>(1 / (1 - dropout)) : 0},
          .accumulate = accumulate,
          .q = as_heads(q, "SRHW"),
          .k = as_heads(k, "SRHW"),
          .v = as_heads(v, "SRHW"),
          .bias = as_heads(bias, "SHRC"),
          .output = as_heads(output, "SRHW"),
          .lse = as_heads(lse, "SHR"),
          .sink_logits = as_heads(sink_logits, "H"),
          .alibi_slopes = as_heads(alibi_slopes, "SH"),
          .seed = as_heads(seed, ""),
          .output_gradient = as_heads(output_gradient, "SRHW"),
          .lse_gradient = as_heads(lse_gradient, "SHR"),
          .q_gradient = as_heads(q_gradient, "SRHW"),
          .k_gradient = as_heads(k_gradient, "SRHW"),
          .v_gradient = as_heads(v_gradient, "SRHW"),
          .bias_gradient = as_heads(bias_gradient, "SHRC"),
          .sink_gradient = as_heads(sink_gradient, "H"),
          .k_scale = as_heads(k_scale, "H"),
          .v_scale = as_heads(v_scale, "H")};
}

std::optional<RowSum> AttentionProblem::row_sum(Slot gradient) const {
  const bool of_sink = gradient == kSinkGradient;
  const Tensor* tensor = operands()[gradient].tensor;
  if (!tensor || tensor->elements() == 0 || (!of_sink && has_bias_tiles())) return std::nullopt;
  return RowSum{as_heads(*tensor, of_sink ? "H" : "SHRC"), of_sink, batch(), heads(), queries()};
}

void AttentionProblem::bind(AttentionCall& c, const Buffers& buffers) {
  Sequences& s = c.sequences;
  give_data(std::array{&c.q,
                       &c.k,
                       &c.v,
                       &c.bias,
                       &c.output,
                       &c.lse,
                       &c.sink_logits,
                       &c.alibi_slopes,
                       &s.query_offsets,
                       &s.key_offsets,
                       &s.lengths,
                       &s.block_table,
                       &c.seed,
                       &c.output_gradient,
                       &c.lse_gradient,
                       &c.q_gradient,
                       &c.k_gradient,
                       &c.v_gradient,
                       &c.bias_gradient,
                       &c.sink_gradient,
                       &c.k_scale,
                       &c.v_scale},
            buffers);
}

}  // namespace tw
