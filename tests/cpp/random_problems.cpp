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

std::string RandomProblems::strides(const std::string& name, const Sizes& sizes, bool channels_last,
                                    bool is_result) {
  if (!one_in(3)) return "";
  Sizes order(sizes.size()), steps(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (Index i = std::ssize(order) - 1; i > (unit_ > 1 ? 1 : 0) && !one_in(4); --i) {
    std::swap(order[i], order[between(unit_ > 1 ? 1 : 0, i)]);
  }
  const bool is_output = is_result || name == "output" || name == "lse";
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
  const bool pointwise = one_in(5);
  ConvShape shape{groups, units(axes == 3 ? 24 : 72), units(72 / groups)};
  for (Index axis = 0; axis < axes; ++axis) {
    shape.taps.push_back(pointwise ? 1 : between(1, axes == 3 ? 3 : 5));
    shape.stride.push_back(one_in(3) ? between(2, 4) : 1);
    shape.dilation.push_back(one_in(3) ? between(2, 5) : 1);
  }
  shape.most_outputs = axes == 1 ? 90 : 36 / axes;
  shape.most_padding = pointwise ? 0 : 3;
  return conv(shape);
}

std::string RandomProblems::thin_conv() {
  const Index axes = between(1, 3), kind = between(0, 3);
  ConvShape shape{units(40), 1, one_in(3) ? 2 : 1};
  if (kind == 0) shape = {between(1, 2), between(1, 4), units(40)};
  if (kind == 1) shape = {between(1, 2), units(40), between(1, 4)};
  for (Index axis = 0; axis < axes; ++axis) {
    shape.taps.push_back(between(1, 12 / axes));
    shape.stride.push_back(one_in(4) ? between(2, 3) : 1);
    shape.dilation.push_back(one_in(4) ? between(2, 3) : 1);
  }
  shape.most_outputs = axes == 1 ? 200 : 60 / axes;
  return conv(shape);
}

std::string RandomProblems::depthwise_conv() { return banded_conv({max(units(70), 2)}, 5); }

std::string RandomProblems::narrow_groups_conv() {
  const auto width = [&] { return one_in(5) ? size(32) : 8 * between(1, 4); };
  return banded_conv({between(2, 5), width(), width()}, 3);
}

std::string RandomProblems::banded_conv(ConvShape shape, Index most_taps) {
  shape.taps = {between(2, most_taps), between(2, most_taps)};
  shape.stride = {between(1, 2), between(1, 2)};
  shape.dilation = {1, 1};
  shape.most_outputs = shape.filters == 1 ? 50 : 16;
  shape.most_padding = one_in(4) ? 7 : 2;
  return conv(shape);
}

std::string RandomProblems::small_filter_conv() {
  const Index axes = between(1, 3), groups = one_in(5) ? 2 : 1;
  ConvShape shape{groups, units(axes == 3 ? 24 : 48), units(48 / groups)};
  for (Index axis = 0; axis < axes; ++axis) {
    const bool strided = one_in(8);
    shape.taps.push_back(strided ? 4 : axis > 0 && one_in(5) ? between(1, 2) : 3);
    shape.stride.push_back(strided ? 2 : 1);
    shape.dilation.push_back(!strided && one_in(6) ? between(2, 3) : 1);
  }
  shape.most_outputs = axes == 1 ? 90 : 42 / axes;
  return conv(shape);
}

std::string RandomProblems::large_filter_conv() {
  const Index axes = between(1, 3);
  ConvShape shape = one_in(2) ? ConvShape{units(20)} : ConvShape{between(1, 2), size(9), size(18)};
  for (Index axis = 0; axis < axes; ++axis) {
    shape.taps.push_back(between(3, axes == 1 ? 150 : axes == 2 ? 13 : 5));
    shape.stride.push_back(one_in(8) ? 2 : 1);
    shape.dilation.push_back(one_in(6) ? 2 : 1);
  }
  shape.most_outputs = axes == 1 ? 400 : axes == 2 ? 40 : 8;
  return conv(shape);
}

std::string RandomProblems::conv(const ConvShape& shape) {
  const bool transposed = one_in(4);
  const Index direction = between(0, 2);
  Sizes input = {between(1, 3), shape.groups * (transposed ? shape.filters : shape.channels)};
  Sizes weight = {shape.groups * shape.filters, shape.channels}, output_pad;
  std::vector<std::string> pads;
  for (size_t axis = 0; axis < shape.taps.size(); ++axis) {
    const Index reach = (weight.emplace_back(shape.taps[axis]) - 1) * shape.dilation[axis] + 1;
    const Index before = between(0, shape.most_padding), after = between(0, shape.most_padding);
    const Index wide = max(reach - before - after, 1) + size(shape.most_outputs) - 1;
    const Index room = wide + before + after - reach;
    input.push_back(transposed ? room / shape.stride[axis] + 1 : wide);
    output_pad.push_back(room % shape.stride[axis]);
    pads.push_back(concat(before, ":", after));
  }
  std::string line = "conv dtype=" + pick({"f32", "f16", "bf16"});
  line += concat(" input=", input, " weight=", weight, " stride=", shape.stride,
                 " dilation=", shape.dilation, " pad=", join(pads, "x"), " groups=", shape.groups,
                 " direction=", name(static_cast<Direction>(direction)));
  if (transposed) line += concat(" transposed output_pad=", output_pad);
  for (const char* name : {" input", " weight", " output"}) {
    line += concat(name, "_layout=", unit_ > 1 && !one_in(4) ? "nhwc" : pick({"nchw", "nhwc"}));
  }
  const Sizes output = std::get<ConvProblem>(parse_problem(line)).output.sizes;
  if (direction != 1 && one_in(2))
    line += " bias" + strides("bias", {output[1]}, false, direction == 2);
  if (direction != 0 && one_in(4)) line += " accumulate";
  if (direction == 0 && one_in(3)) line += " residual" + strides("residual", output, true);
  if (direction == 0 && one_in(3)) line += " activation=" + pick({"relu", "silu", "gelu"});
  line += strides("input", input, true, direction == 1);
  line += strides("weight", weight, true, direction == 2);
  return line + strides("output", output, true);
}

}  // namespace tw::test
