#include "select/small_problems.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/offer.h"

namespace tw {
namespace {

using Problems = std::vector<Problem>;

// Just above `floor`, and with the same remainder, on which the width of a kernel's loads depends.
Index shrunk(Index size, Index floor) {
  constexpr Index kChunk = 8;
  return min(size, floor + 1 + (size - floor - 1 + kChunk * floor) % kChunk);
}

// Dense, with its axes in the same order in memory as the model's.
Tensor laid_out_like(const Tensor& model, Sizes sizes) {
  Tensor tensor = Tensor::contiguous(model.dtype, std::move(sizes));
  Sizes axes(tensor.rank());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](Index axis) {
    return model.strides[axis] == 0 ? INT64_MAX : std::abs(model.strides[axis]);
  });
  Index stride = 1;
  for (const Index axis : axes) {
    tensor.strides[axis] = stride;
    stride *= tensor.sizes[axis];
  }
  return tensor;
}

void add_products(DType dtype, Problems& problems) {
  for (const char* sizes : {"m=72 n=136 k=88", "m=40 n=24 k=1064"}) {
    for (const char* layout : {"nn", "nt", "tn", "tt"}) {
      problems.push_back(
          parse_problem(concat("matmul bias dtype=", name(dtype), " ", sizes, " layout=", layout)));
    }
  }
}

struct Floors {
  Index batch, channels, groups;
  Index pixels;  // In all. Each axis takes an equal share.
  Index taps;    // On each axis of a 2-D filter.
  bool keeps_remainders;
};

ConvProblem shrunk(const ConvProblem& large, const Floors& floors) {
  ConvProblem p = large;
  const auto axes = std::ssize(p.windows);
  p.groups = shrunk(large.groups, floors.groups);
  const Index channels = max(shrunk(large.group_inputs(), floors.channels), 1);
  const Index filters = max(shrunk(large.group_outputs(), floors.channels), 1);
  Sizes input = {floors.batch, p.groups * channels};
  Sizes weight =
      p.transposed ? Sizes{p.groups * channels, filters} : Sizes{p.groups * filters, channels};
  const auto side = static_cast<Index>(std::pow(volume(floors.pixels), 1 / volume(axes)));
  const Index tap_floor = axes == 1 ? floors.taps * floors.taps : axes == 2 ? floors.taps : 0;
  for (Index axis = 0; axis < axes; ++axis) {
    Window& window = p.windows[axis];
    const Index taps = weight.emplace_back(shrunk(large.weight.sizes[axis + 2], tap_floor));
    window.stride = shrunk(window.stride, tap_floor);
    window.dilation = min(window.dilation, 3);
    const Index reach = (taps - 1) * window.dilation + 1;
    window.pad_before = min(window.pad_before, reach / 2);
    window.pad_after = min(window.pad_after, (reach - 1) / 2);
    window.output_pad = min(window.output_pad, window.stride - 1);
    const Index given = max((p.transposed ? large.input : large.output).sizes[axis + 2], 1);
    const Index narrow = floors.keeps_remainders ? shrunk(given, side) : (side + axis) | 1;
    input.push_back(p.transposed ? narrow
                                 : (narrow - 1) * window.stride + reach - window.pad_before -
                                       window.pad_after);
  }
  p.input = laid_out_like(large.input, input);
  p.weight = laid_out_like(large.weight, weight);
  p.output = laid_out_like(large.output, p.output_sizes());
  if (p.bias) p.bias = Tensor::contiguous(p.dtype(), {p.output.sizes[1]});
  if (p.residual) p.residual = p.output;
  p.validate();
  return p;
}

void add(const ConvProblem& conv, Problems& problems) {
  constexpr double kMostFlops = 2e8;
  constexpr Floors kFloors[] = {{2, 32, 2, 20, 4, false}, {1, 32, 8, 12, 4, true},
                                {3, 8, 8, 64, 8, false},  {2, 8, 2, 100, 8, true},
                                {1, 64, 32, 64, 2, true}, {1, 2, 8, 1000, 16, true}};
  for (const Floors& floors : kFloors) {
    const ConvProblem small = shrunk(conv, floors);
    if (small.flops() <= kMostFlops) problems.emplace_back(small);
  }
  // A transform's passes multiply on the matmul kernels, in fp32 or in the tensors' type.
  add_products(conv.dtype(), problems);
  if (conv.dtype() != DType::kF32) add_products(DType::kF32, problems);
}

void add(const MatmulProblem& matmul, Problems& problems) {
  if (!matmul.is_scaled()) return add_products(matmul.dtype(), problems);
  // The types and the blocks decide which kernels apply, so they are kept.
  const auto scales = [](const Scaling& scaling, std::string_view suffix) {
    if (!scaling.scale) return std::string();
    return concat(" scale", suffix, "=", name(scaling.scale->dtype), " block", suffix, "=",
                  scaling.block);
  };
  for (const char* sizes : {"m=72 n=136 k=288 amax", "m=40 n=24 k=1088"}) {
    problems.push_back(parse_problem(
        concat("matmul bias dtype=", name(matmul.a.dtype), " b=", name(matmul.b.dtype),
               " output=", name(matmul.output.dtype), " ", sizes, scales(matmul.a_scaling, "_a"),
               scales(matmul.b_scaling, "_b"))));
  }
}

// One kernel serves both of these.
void add_quantizers(std::string_view op, Problems& problems) {
  for (const char* fields : {"shape=48x160 block=1x32 scale=e8m0", "shape=37x131 block=1x0"}) {
    const char* transposed = op == QuantizeProblem::kOp ? " transposed amax" : "";
    problems.push_back(parse_problem(concat(op, " ", fields, transposed)));
  }
}
void add(const QuantizeProblem& p, Problems& problems) { add_quantizers(p.kOp, problems); }
void add(const DequantizeProblem& p, Problems& problems) { add_quantizers(p.kOp, problems); }

void add_lines(const auto& p, std::initializer_list<std::string> fields, Problems& problems) {
  for (const std::string& own : fields) {
    problems.push_back(parse_problem(
        concat(p.kOp, " dtype=", name(p.dtype()), " direction=", name(p.direction), " ", own)));
  }
}

void add(const SwigluProblem& p, Problems& problems) {
  const char* all = p.is_backward()
                        ? " input_gradient w1_gradient b1_gradient w3_gradient b3_gradient"
                        : " b1 b2 b3 pre1 pre2";
  add_lines(p, {concat("m=72 k=88 h=136 n=40", all), concat("m=24 k=1064 h=24 n=1064", all)},
            problems);
  add_products(p.dtype(), problems);
}

void add(const IndexAddProblem& p, Problems& problems) {
  const char* all = p.is_backward() ? " scaling source scaling_gradient" : " scaling";
  add_lines(p, {concat("shape=9x21x72 count=13", all), "shape=7x19 count=5"}, problems);
}

void add(const IndexSelectProblem& p, Problems& problems) {
  add_lines(p, {"shape=9x72 count=13", "shape=7x19 count=5"}, problems);
}

void add(const SparsifyProblem& p, Problems& problems) {
  add_lines(p,
            {"rows=72 columns=88 values positions values_t positions_t dense",
             "rows=9 columns=37 algorithm=unpack"},
            problems);
}

void add(const SparseLinearProblem& p, Problems& problems) {
  add_lines(p, {"m=72 n=136 k=88 bias", "m=40 n=24 k=1064", "m=40 n=24 k=1064 input_strides=1x40"},
            problems);
}

// One with no edge to its mask, which kernels take a shorter way through, and one with all options.
void add(const AttentionProblem& p, Problems& problems) {
  const Index width = max(shrunk(p.width(), 128), 1);
  const Index value_width = max(shrunk(p.value_width(), 128), 1);
  const bool backward = p.direction == Direction::kBackward;
  const auto line = [&](std::string_view queries, std::string_view keys, std::string_view options) {
    problems.push_back(parse_problem(concat(
        "attention lse dtype=", name(p.dtype()), " direction=", name(p.direction), " q=", queries,
        "x", width, " kv=", keys, "x", width, " v=", keys, "x", value_width, " ", options,
        is_fp8(p.k.dtype) ? concat(" k_scale v_scale kv_dtype=", name(p.k.dtype)) : "")));
  };
  line("1x17x1", backward ? "1x67x1" : "1x270x1", "");
  line("2x7x2", "2x21x1",
       concat("causal window=15: sink_tokens=2 sink_logits bias softcap=9 dropout_p=0.2 kv_lengths",
              backward ? " sink_gradient bias_gradient" : ""));
}

void add(const MergeProblem& p, Problems& problems) {
  for (const char* sizes : {"3x2x5x3x24", "2x1x7x2x13"}) {
    problems.push_back(parse_problem(concat("merge_attention dtype=", name(p.dtype()),
                                            " outs=", sizes, " direction=", name(p.direction))));
  }
}

void add(const AppendProblem& p, Problems& problems) {
  for (const char* fields : {"kv=2x3x2x32 q=2x3x4x32 rotary=20x16", "kv=3x2x3x13"}) {
    problems.push_back(parse_problem(
        concat("append_kv dtype=", name(p.dtype()), " pages=12x5 pages_each=4 ", fields)));
  }
}

}  // namespace

Problems small_problems(const Problem& problem) {
  Problems problems;
  std::visit([&](const auto& p) { add(p, problems); }, problem);
  std::set<std::string> lines;
  std::erase_if(problems, [&](const Problem& small) { return !lines.insert(text(small)).second; });
  return problems;
}

}  // namespace tw
