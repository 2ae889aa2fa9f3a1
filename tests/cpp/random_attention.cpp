#include "core/text.h"
#include "random_problems.h"

namespace tw::test {

std::string RandomProblems::attention() {
  const Index batch = between(1, 2), kv_heads = between(1, 2), heads = kv_heads * between(1, 3);
  const Index queries = size(140), keys = size(300), width = units(one_in(4) ? 512 : 96);
  const Index value_width = one_in(3) ? units(300) : width;
  const Sizes q = {batch, queries, heads, width}, k = {batch, keys, kv_heads, width};
  const Sizes v = {batch, keys, kv_heads, value_width};
  std::string line = "attention dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" q=", q, " kv=", k, " v=", v);
  line += pick({"", " causal", " causal align=top_left"});
  if (one_in(2)) {
    line += " bias=" + pick({"on", "f32", "bool"});
    line += strides("bias", {batch, heads, queries, keys});
  }
  if (one_in(2)) line += " lse" + strides("lse", {batch, heads, queries});
  if (one_in(4)) line += " scale=" + pick({"0.05", "-0.1", "0"});
  line += strides("q", q);
  line += strides("k", k);
  line += strides("v", v);
  return line + strides("output", {batch, queries, heads, value_width});
}

std::string RandomProblems::mask_and_scores(Index sequences, Index heads) {
  std::string line = pick({"", " causal"});
  line += pick({"", " align=top_left"});
  if (one_in(2)) {
    line += " window=" + (one_in(5) ? "" : as_text(size(150) - 1));
    line += ":" + (one_in(3) ? "" : as_text(size(150) - 1));
  }
  if (one_in(2)) line += concat(" sink_tokens=", size(80));
  if (one_in(3)) line += " sink_logits=" + pick({"on", "bf16"});
  if (one_in(4)) line += " alibi_slopes" + strides("alibi_slopes", {sequences, heads});
  if (one_in(4)) line += " softcap=" + pick({"0.7", "30"});
  if (one_in(4)) line += " dropout_p=" + pick({"0.1", "0.5"});
  if (one_in(6)) line += " scale=" + pick({"0.05", "-0.1"});
  return line;
}

std::string RandomProblems::attention(Keys storage, Direction direction) {
  const bool paged = storage == Keys::kPaged;
  const bool packed = storage == Keys::kPacked || (paged && one_in(2));
  const Index sequences = between(1, packed ? 4 : 2), kv_heads = between(1, 2);
  const Index heads = kv_heads * between(1, 3), queries = one_in(4) ? size(4) : size(150);
  const Index width = units(one_in(6) ? 512 : 80), value_width = one_in(4) ? units(200) : width;
  const Index page_size = size(50), pages_each = size(12);
  const Index keys = paged ? page_size * pages_each : size(260);
  const auto tokens = [&](Index count, Index of_heads, Index of_width) {
    return packed ? Sizes{count, of_heads, of_width} : Sizes{sequences, count, of_heads, of_width};
  };
  const Sizes q = tokens(queries, heads, width), output = tokens(queries, heads, value_width);
  const Sizes k =
      paged ? Sizes{size(30), page_size, kv_heads, width} : tokens(keys, kv_heads, width);
  Sizes v = k, scores{packed ? 1 : sequences, heads, queries, keys};
  v.back() = value_width;

  std::string line = "attention dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" q=", q, " kv=", k, " v=", v);
  if (packed) line += concat(" sequences=", sequences, pick({"", " cu_seqlens_q=i64"}));
  if (paged) line += concat(" pages_each=", pages_each, pick({"", " block_table=i64"}));
  if (one_in(3)) line += " kv_lengths=" + pick({"i32", "i64"});
  line += mask_and_scores(sequences, heads);

  const std::string bias = one_in(3) ? pick({"on", "f32", "bool"}) : "";
  if (!bias.empty()) line += " bias=" + bias + strides("bias", scores);
  for (const auto& [name, sizes] : {std::pair{"q", q}, {"k", k}, {"v", v}, {"output", output}}) {
    line += strides(name, sizes);
  }
  if (direction == Direction::kForward) return line + pick({"", " lse"});

  line += " direction=backward" + pick({"", " lse_gradient"});
  if (one_in(4)) line += " accumulate";
  if (line.find("sink_logits=on") != std::string::npos) line += " sink_gradient";
  if (!bias.empty() && bias != "bool") {
    for (Index& axis : scores) axis = one_in(3) ? 1 : axis;
    line += concat(" bias_gradient=", scores);
  }
  line += strides("output_gradient", output);
  for (const auto& [name, sizes] : {std::pair{"q", q}, {"k", k}, {"v", v}}) {
    line += strides(concat(name, "_gradient"), sizes, false, /*is_result=*/true);
  }
  return line;
}

std::string RandomProblems::merge(Direction direction) {
  Sizes outs{between(1, 5), between(1, 2), size(40), between(1, 3), size(200)};
  if (one_in(2)) outs.erase(outs.begin() + 1);
  std::string line = "merge_attention dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" outs=", outs, pick({"", " output=f32"}));
  line += strides("outs", outs);
  if (direction == Direction::kForward) return line + pick({"", " lse"});
  line += " direction=backward" + pick({"", " lse_gradient"});
  return line + strides("outs_gradient", outs, false, /*is_result=*/true);
}

std::string RandomProblems::append() {
  const Index sequences = between(1, 3), tokens = size(20), heads = between(1, 3);
  const Index width = size(140), page_size = size(20);
  const bool packed = one_in(2), paged = !one_in(4);
  const Index pages_each = ceil_div(tokens + size(40), page_size), room = pages_each * page_size;
  Sizes k{sequences, tokens, heads, width};
  if (packed) k.erase(k.begin());
  Sizes pages = paged ? Sizes{sequences * pages_each + 2, page_size} : Sizes{sequences, room};

  std::string line = "append_kv dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" kv=", k, " pages=", pages, pick({"", " kv_lengths=i64"}));
  if (packed) line += concat(" sequences=", sequences);
  if (paged) line += concat(" pages_each=", pages_each);
  line += strides("k", k);
  pages.insert(pages.end(), {heads, width});
  line += strides("k_pages", pages, false, /*is_result=*/true);
  if (width < 2 || one_in(4)) return line;
  line += concat(" rotary=", room, "x", one_in(2) ? width / 2 : size(width / 2));
  line += pick({"", " interleaved"});
  line += pick({"", " rotary_cos=f16"});
  k.end()[-2] *= 2;
  return one_in(2) ? line : concat(line, " q=", k);
}

}  // namespace tw::test
