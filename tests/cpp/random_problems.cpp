#include "random_problems.h"

#include <algorithm>
#include <numeric>

#include "core/problem.h"
#include "core/text.h"

namespace tw::test {

Index RandomProblems::size(Index most) { return between(1, max(most >> between(0, 3), 1)); }

std::string RandomProblems::pick(std::initializer_list<const char*> words) {
  return words.begin()[between(0, std::ssize(words) - 1)];
}

std::string RandomProblems::strides(const std::string& name, const Sizes& sizes,
                                    bool channels_last) {
  if (!one_in(3)) return "";
  Sizes order(sizes.size()), steps(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (Index i = std::ssize(order) - 1; i > (unit_ > 1 ? 1 : 0) && !one_in(4); --i) {
    std::swap(order[i], order[between(unit_ > 1 ? 1 : 0, i)]);
  }
  const bool is_output = name == "output" || name == "lse";
  if (unit_ > 1 && sizes.size() > 2 && channels_last)
    std::rotate(order.begin(), std::ranges::find(order, 1), order.end());
  Index step = unit_ == 1 && one_in(4) ? between(2, 3) : 1;
  for (const Index axis : order) {
    steps[axis] = one_in(8) ? -step : step;
    if (!is_output && one_in(12)) steps[axis] = 0;
    step = step * sizes[axis] + (one_in(2) ? unit_ * between(1, 5) : 0);
  }
  return concat(" ", name, "_strides=", steps);
}

std::string RandomProblems::matmul() {
  const Index m = one_in(2) ? size(150) : units(150), n = units(150),
              k = units(one_in(4) ? 1200 : 100);
  Sizes batch(between(0, 2));
  for (Index& count : batch) count = between(1, 3);
  const auto matrices = [&](Index rows, Index columns) {
    Sizes sizes = batch;
    sizes.insert(sizes.end(), {rows, columns});
    return sizes;
  };
  std::string line = "matmul dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" m=", m, " n=", n, " k=", k, " layout=", pick({"nn", "nt", "tn", "tt"}));
  if (!batch.empty()) line += concat(" batch=", batch);
  if (one_in(2)) line += " bias" + strides("bias", {n});
  line += strides("a", matrices(m, k));
  line += strides("b", matrices(k, n));
  return line + strides("output", matrices(m, n));
}

std::string RandomProblems::conv() {
  const Index axes = between(1, 3), groups = one_in(3) ? between(2, 4) : 1;
  const Index channels = units(axes == 3 ? 24 : 72), filters = units(72 / groups);
  const bool pointwise = one_in(5);
  Sizes input = {between(1, 3), groups * channels}, weight = {groups * filters, channels};
  Sizes stride, dilation;
  std::vector<std::string> pads;
  for (Index axis = 0; axis < axes; ++axis) {
    const Index taps = weight.emplace_back(pointwise ? 1 : between(1, axes == 3 ? 3 : 5));
    stride.push_back(one_in(3) ? between(2, 4) : 1);
    const Index reach = (taps - 1) * dilation.emplace_back(one_in(3) ? between(2, 5) : 1) + 1;
    const Index before = pointwise ? 0 : between(0, 3), after = pointwise ? 0 : between(0, 3);
    input.push_back(max(reach - before - after, 1) + size(axes == 1 ? 90 : 36 / axes) - 1);
    pads.push_back(concat(before, ":", after));
  }
  std::string line = "conv dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" input=", input, " weight=", weight, " stride=", stride, " dilation=", dilation,
                 " pad=", join(pads, "x"), " groups=", groups);
  for (const char* name : {" input", " weight", " output"}) {
    line += concat(name, "_layout=", unit_ > 1 && !one_in(4) ? "nhwc" : pick({"nchw", "nhwc"}));
  }
  const Sizes output = std::get<ConvProblem>(parse_problem(line)).output.sizes;
  if (one_in(2)) line += " bias" + strides("bias", {weight[0]});
  line += strides("input", input, true);
  line += strides("weight", weight, true);
  return line + strides("output", output, true);
}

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

}  // namespace tw::test
