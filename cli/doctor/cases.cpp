#include "doctor/cases.h"

#include "core/problem.h"
#include "core/text.h"

namespace tw::cli {
namespace {

constexpr const char* kOperators[] = {
    "conv input=2x12x9x11 weight=20x12x3x3 pad=1 bias",
    "conv input=2x12x9x11 weight=20x12x3x3 pad=1 direction=data_gradient",
    "conv input=2x12x9x11 weight=20x12x3x3 pad=1 direction=weight_gradient",
    "matmul m=33 n=47 k=72 bias",
    "attention q=1x37x4x40 kv=1x45x2x40 causal",
    "attention q=1x37x4x40 kv=1x45x2x40 causal direction=backward",
    "merge_attention outs=3x1x9x2x16 lse",
    "merge_attention outs=3x1x9x2x16 direction=backward",
    "append_kv kv=2x3x2x16 q=2x3x4x16 pages=6x4 pages_each=3 rotary=16x4",
    "quantize shape=24x64 scale block=1x32",
    "dequantize shape=24x64 scale block=1x32",
    "swiglu m=21 k=40 h=56 b1 b2 b3",
    "swiglu m=21 k=40 h=56 direction=backward input_gradient w1_gradient w2_gradient w3_gradient",
    "scaled_index_add shape=9x5x24 count=6 scaling alpha=0.5",
    "scaled_index_add shape=9x5x24 count=6 scaling direction=backward",
    "index_select shape=9x40 count=6",
    "index_select shape=9x40 count=6 direction=backward",
    "sparsify24 rows=24 columns=40 values positions dense",
    "sparse_linear m=24 n=40 k=96 bias",
};

// On both sides of the sizes of tiles, where kernels go wrong.
constexpr Index kLengths[] = {1, 2, 3, 4, 8, 16, 17, 32, 63, 64, 65, 128, 256, 512, 1024, 2048};

}  // namespace

Value operator_cases() {
  Value cases = Value::array();
  for (const std::string line : kOperators) {
    const std::string op = line.substr(0, line.find(' '));
    const std::string whole = line + (op == "dequantize" ? " dtype=e4m3" : " dtype=f16");
    const std::string way = concat(name(direction(parse_problem(whole))));
    const std::string check = concat(op, " ", way);
    cases.push_back(
        {{"group", check}, {"check", check}, {"op", op}, {"direction", way}, {"problem", whole}});
  }
  return cases;
}

Value numerical_cases() {
  Value cases = Value::array();
  const auto add = [&](const char* group, const std::string& check, const char* dtype,
                       const std::vector<Sizes>& sizes, const std::string& line) {
    for (const char* data : {"random", "constant"}) {
      cases.push_back({{"group", group},
                       {"check", check},
                       {"dtype", dtype},
                       {"data", data},
                       {"sizes", sizes},
                       {"problem", concat(line, " dtype=", dtype)}});
    }
  };

  std::vector<Sizes> shapes = {{1, 4, 1, 64}};
  for (const Index length : kLengths) shapes.push_back({1, length, length <= 128 ? 8 : 1, 64});
  for (const Sizes& q : shapes) {
    for (const char* dtype : {"f16", "bf16"}) {
      add("attention", concat("attention ", q), dtype, {q}, concat("attention q=", q));
    }
  }

  for (const Index rows : {16, 80}) {
    add("fp8", concat("FP8 product ", Sizes{rows, 64, 128}), "e4m3", {{rows, 128}, {64, 128}},
        concat("matmul m=", rows, " n=64 k=128"));
  }

  // Last, since MIOpen may spend the rest of the time compiling.
  const std::vector<Sizes> layers[] = {{{2, 16, 17, 19}, {32, 16, 3, 3}},
                                       {{1, 8, 10, 10, 10}, {16, 8, 3, 3, 3}}};
  for (const std::vector<Sizes>& layer : layers) {
    const char* group = layer[0].size() == 4 ? "conv2d" : "conv3d";
    for (const char* dtype : {"f32", "f16", "bf16"}) {
      add(group, concat(group, " ", layer[0]), dtype, layer,
          concat("conv input=", layer[0], " weight=", layer[1]));
    }
  }
  return cases;
}

}  // namespace tw::cli
