#include "core/append_problem.h"

#include <algorithm>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

// In all but the last few axes.
void require_like(const Tensor& tensor, const Tensor& other, Index free_axes, std::string_view what,
                  std::string_view other_name) {
  if (!std::equal(other.sizes.begin(), other.sizes.end() - free_axes, tensor.sizes.begin())) {
    throw invalid(what, ": shape ", tensor.sizes, " does not go with ", other_name, "'s, ",
                  other.sizes);
  }
}

void require_same_heads(const Tensor& pages, const Tensor& tokens, std::string_view what) {
  if (!std::equal(pages.sizes.end() - 2, pages.sizes.end(), tokens.sizes.end() - 2)) {
    throw invalid(what, ": shape ", pages.sizes, " must end as the new tokens' does, ",
                  tokens.sizes);
  }
}

}  // namespace

Index AppendProblem::sequences() const {
  return offsets ? count_sequences(*offsets, "cu_seqlens") : k.sizes[0];
}

void AppendProblem::validate() {
  const std::pair<const char*, Tensor*> main[] = {
      {"k", &k}, {"v", &v}, {"k_pages", &k_pages}, {"v_pages", &v_pages}};
  for (const auto& [what, tensor] : main) {
    const bool is_cache = tensor == &k_pages || tensor == &v_pages;
    normalize(*tensor, what);
    require_tokens(*tensor, offsets && !is_cache, what);
    require_dtype(*tensor, is_cache && is_fp8(k_pages.dtype) ? k_pages.dtype : dtype(), what);
    if (is_cache) require_no_overlap(*tensor, what);
  }
  require_like(v, k, 1, "v", "k");
  require_like(v_pages, k_pages, 1, "v_pages", "k_pages");
  require_same_heads(k_pages, k, "k_pages");
  require_same_heads(v_pages, v, "v_pages");
  normalize_cache_scale(k_scale, k_pages, "k_scale");
  normalize_cache_scale(v_scale, v_pages, "v_scale");
  if (!lengths) throw invalid("kv_lengths: is needed, to say where the new tokens go");
  normalize_integers(offsets, {sequences() + 1}, "cu_seqlens");
  normalize_integers(lengths, {sequences()}, "kv_lengths");
  normalize_integers(block_table, {sequences(), -1}, "block_table");
  if (block_table) {
    check_sizes({block_table->sizes[1], k_pages.sizes[1]}, "block_table");
  } else if (k_pages.sizes[0] != sequences()) {
    throw invalid("k_pages: without a block_table, its batch of ", k_pages.sizes[0],
                  " must be that of the new tokens, ", sequences());
  }
  validate_rotation();
}

void AppendProblem::validate_rotation() {
  if (cos.has_value() != sin.has_value()) {
    throw invalid(cos ? "rotary_cos: needs rotary_sin" : "rotary_sin: needs rotary_cos");
  }
  if (q.has_value() != rotated_q.has_value()) {
    throw invalid(q ? "q: needs rotated_q" : "rotated_q: needs q");
  }
  if (q && !cos) throw invalid("q: is taken only to be rotated, and needs rotary_cos");
  if (!cos) return;
  normalize_floats(cos, "rotary_cos");
  normalize_floats(sin, "rotary_sin");
  require_rank(*cos, 2, "rotary_cos", "[positions, pairs]");
  require_rank(*sin, 2, "rotary_sin", "[positions, pairs]");
  require_like(*sin, *cos, 0, "rotary_sin", "rotary_cos");
  require_dtype(*sin, cos->dtype, "rotary_sin");
  if (2 * cos->sizes[1] > k.sizes.back()) {
    throw invalid("rotary_cos: its ", cos->sizes[1], " pairs are more than a head of ",
                  k.sizes.back(), " has");
  }
  if (!q) return;
  normalize(*q, "q");
  require_tokens(*q, offsets.has_value(), "q");
  require_like(*q, k, 2, "q", "k");
  if (q->sizes.back() != k.sizes.back()) {
    throw invalid("q: head width is ", q->sizes.back(), ", but k's is ", k.sizes.back());
  }
  normalize_output(*rotated_q, q->sizes, "rotated_q");
  require_dtype(*q, dtype(), "q");
  require_dtype(*rotated_q, dtype(), "rotated_q");
}

void AppendProblem::check_contents(const Buffers& host) const {
  AppendCall bound = call();
  bind(bound, host);
  const Sequences& all = bound.sequences;
  check_offsets(all.query_offsets, all.count, all.query_rows, 0, "cu_seqlens");
  for (Index index = 0; index < all.count; ++index) {
    const Sequence sequence = all.find<HostMemory>(index);
    check_length(all, index, sequence.queries, all.key_rows);
    const Interval added{sequence.keys, sequence.keys + sequence.queries};
    check_pages(all, index, added);
    if (cos && !added.empty() && added.end > bound.positions) {
      throw invalid("rotary_cos: has ", bound.positions, " positions, but sequence ", index,
                    " needs ", added.end);
    }
  }
}

Operands AppendProblem::operands() const {
  return {{{"k", &k},
           {"v", &v},
           {"k_pages", &k_pages, true, true},
           {"v_pages", &v_pages, true, true},
           {"block_table", pointer(block_table)},
           {"kv_lengths", pointer(lengths)},
           {"cu_seqlens", pointer(offsets)},
           {"rotary_cos", pointer(cos)},
           {"rotary_sin", pointer(sin)},
           {"q", pointer(q)},
           {"rotated_q", pointer(rotated_q), true},
           {"k_scale", pointer(k_scale)},
           {"v_scale", pointer(v_scale)}}};
}

double AppendProblem::flops() const {
  const Index heads = size_from_end(k, 2) + (q ? size_from_end(*q, 2) : 0);
  return cos ? 6 * static_cast<double>(cos->sizes[1]) * static_cast<double>(tokens() * heads) : 0;
}

AppendCall AppendProblem::call() const {
  const Index pages = k_pages.sizes[0], page_size = k_pages.sizes[1];
  const Index each = block_table ? block_table->sizes[1] : 1;
  return {.sequences = {.count = sequences(),
                        .query_rows = size_from_end(k, 3),
                        .key_rows = pages == 0 ? 0 : each * page_size,
                        .pages = block_table ? pages : 0,
                        .page_size = block_table ? page_size : 0,
                        .query_offsets = as_heads(offsets, "S"),
                        .key_offsets = {},
                        .lengths = as_heads(lengths, "S"),
                        .block_table = as_heads(block_table, "SR")},
          .kv_heads = size_from_end(k, 2),
          .heads = q ? size_from_end(*q, 2) : 0,
          .positions = cos ? cos->sizes[0] : 0,
          .interleaved = interleaved,
          .k = as_heads(k, "SRHW"),
          .v = as_heads(v, "SRHW"),
          .k_pages = as_heads(k_pages, "SRHW"),
          .v_pages = as_heads(v_pages, "SRHW"),
          .cos = as_heads(cos, "RW"),
          .sin = as_heads(sin, "RW"),
          .q = as_heads(q, "SRHW"),
          .rotated_q = as_heads(rotated_q, "SRHW"),
          .k_scale = as_heads(k_scale, "H"),
          .v_scale = as_heads(v_scale, "H")};
}

void AppendProblem::bind(AppendCall& c, const Buffers& buffers) {
  Sequences& s = c.sequences;
  give_data(
      std::array{&c.k, &c.v, &c.k_pages, &c.v_pages, &s.block_table, &s.lengths, &s.query_offsets,
                 &c.cos, &c.sin, &c.q, &c.rotated_q, &c.k_scale, &c.v_scale},
      buffers);
}

AppendProblem AppendProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  fields.direction({Direction::kForward});
  AppendProblem p;
  const Sizes k = parse_sizes(fields.require("kv"), "kv");
  const auto v_text = fields.find("v");
  p.k = read_tensor(fields, "k", dtype, k);
  p.v = read_tensor(fields, "v", dtype, v_text ? parse_sizes(*v_text, "v") : k);
  if (const auto count = fields.find("sequences")) {
    p.offsets = read_offsets(fields, "cu_seqlens", parse_integer(*count, "sequences"));
  }
  require_tokens(p.k, p.offsets.has_value(), "kv");
  require_tokens(p.v, p.offsets.has_value(), "v");
  Sizes pages = parse_sizes(fields.require("pages"), "pages");
  pages.insert(pages.end(), k.end() - 2, k.end());
  const DType cached = parse_dtype(fields.find("kv_dtype").value_or(name(dtype)), "kv_dtype");
  p.k_scale = read_optional(fields, "k_scale", DType::kF32, {size_from_end(p.k, 2)});
  p.v_scale = read_optional(fields, "v_scale", DType::kF32, {size_from_end(p.k, 2)});
  p.k_pages = read_tensor(fields, "k_pages", cached, pages);
  pages.back() = p.v.sizes.back();
  p.v_pages = read_tensor(fields, "v_pages", cached, pages);
  p.lengths = read_integers(fields, "kv_lengths", {p.sequences()});
  if (const auto each = fields.find("pages_each")) {
    p.block_table =
        read_integers(fields, "block_table", {p.sequences(), parse_integer(*each, "pages_each")});
  }
  if (const auto rotary = fields.find("rotary")) {
    const DType type = parse_dtype(fields.find("rotary_cos").value_or("f32"), "rotary_cos");
    p.cos = read_tensor(fields, "rotary_cos", type, parse_sizes(*rotary, "rotary"));
    p.sin = read_tensor(fields, "rotary_sin", type, p.cos->sizes);
    p.interleaved = fields.flag("interleaved");
  }
  if (const auto q = fields.find("q")) {
    p.q = read_tensor(fields, "q", dtype, parse_sizes(*q, "q"));
    p.rotated_q = read_tensor(fields, "rotated_q", dtype, p.q->sizes);
  }
  p.validate();
  return p;
}

std::string AppendProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("kv", k.sizes);
  if (v.sizes != k.sizes) line.add("v", v.sizes);
  line.add("pages", Sizes{k_pages.sizes[0], k_pages.sizes[1]});
  if (k_pages.dtype != dtype()) line.add("kv_dtype", name(k_pages.dtype));
  line.flag("k_scale", k_scale.has_value());
  line.flag("v_scale", v_scale.has_value());
  if (offsets) line.add("sequences", sequences());
  if (block_table) line.add("pages_each", block_table->sizes[1]);
  write_integers(line, "cu_seqlens", offsets);
  write_integers(line, "kv_lengths", lengths);
  write_integers(line, "block_table", block_table);
  if (cos) line.add("rotary", cos->sizes);
  write_optional(line, "rotary_cos", cos);
  line.flag("interleaved", cos && interleaved);
  if (q) line.add("q", q->sizes);
  write_strides(line, operands());
  return line.finish(direction);
}

}  // namespace tw
