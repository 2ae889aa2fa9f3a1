#include <cmath>

#include "checks.h"
#include "core/text.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Quantize);
TW_ON_EVERY_BACKEND(Fp8Cache);
using enum QuantizeProblem::Slot;

constexpr const char* kScalings[] = {
    "output=e5m2",
    "output=e4m3 scale",
    "output=e5m2fnuz scale scales_given",
    "output=e4m3fnuz block=1x0",
    "output=e4m3 block=0x1",
    "output=e4m3 block=1x128 power_of_two",
    "output=e4m3 block=128x128",
    "output=e5m2 block=5x48",
    "output=e2m1 block=3x7",
    "output=e4m3 block=1x32 scale=e8m0",
    "output=e2m1 block=1x16 scale=e4m3 tensor_scale",
    "output=e2m1 block=16x16 scale=e4m3 tensor_scale",
};

TEST_P(Quantize, EveryScalingMatchesInBothOrientations) {
  for (const char* scaling : kScalings) {
    for (const char* input : {"dtype=bf16 shape=160x192", "dtype=f32 shape=131x37",
                              "dtype=f16 shape=3x259 input_strides=1x5"}) {
      const std::string line = concat("quantize transposed amax ", input, " ", scaling);
      expect_matches(GetParam(), line);
      EXPECT_EQ(text(parse_problem(text(parse_problem(line)))), text(parse_problem(line)));
    }
  }
}

TEST_P(Quantize, ATransposeSharesSquareBlocksScales) {
  for (const char* scaling : {"scale", "block=128x128 scale=e8m0", "block=24x24",
                              "block=16x16 scale=e4m3 tensor_scale"}) {
    expect_matches(GetParam(), concat("quantize shape=150x131 transposed=shared ", scaling));
  }
}

TEST_P(Quantize, StochasticRoundingAndTheHadamardTransformMatch) {
  for (const char* options : {"stochastic", "hadamard", "stochastic hadamard"}) {
    expect_matches(GetParam(),
                   concat("quantize shape=144x45 transposed ", kScalings[10], " ", options));
    expect_matches(GetParam(), concat("quantize shape=32x160 transposed scale ", options));
  }
}

TEST_P(Quantize, EmptyInputsGiveAScaleOfOneAndAnAmaxOfZero) {
  for (const char* shape : {"0x5", "5x0"}) {
    expect_matches(
        GetParam(), concat("quantize scale amax shape=", shape), [](Data&) {},
        [](const Data& data) {
          EXPECT_EQ(data.get(kScale, {0, 0}), 1);
          EXPECT_EQ(data.get(kAmax, {0}), 0);
        });
  }
}

TEST_P(Quantize, ZerosStayZeroAndNanIsKept) {
  for (const char* scaling : kScalings) {
    expect_matches(GetParam(), concat("quantize shape=20x300 amax ", scaling), [](Data& data) {
      data.change(kInput, [](const Sizes& at, float x) { return at[0] < 16 ? 0 : x; });
      data.set(kInput, {18, 299}, NAN);
    });
  }
}

TEST_P(Quantize, TheInverseMatches) {
  for (const char* input :
       {"dtype=e4m3", "dtype=e5m2fnuz scale", "dtype=e5m2 block=5x7",
        "dtype=e4m3 block=1x32 scale=e8m0", "dtype=e2m1 block=1x16 scale=e4m3 tensor_scale",
        "dtype=e2m1 block=2x3"}) {
    for (const char* output : {"output=bf16 shape=130x160", "output=f32 shape=9x131",
                               "output=f16 shape=40x33 input_strides=1x41"}) {
      expect_matches(GetParam(), concat("dequantize ", input, " ", output));
    }
  }
}

TEST_P(Fp8Cache, AttentionReadsIt) {
  for (const char* types : {"dtype=bf16 kv_dtype=e4m3", "dtype=f16 kv_dtype=e5m2",
                            "dtype=f32 kv_dtype=e4m3", "dtype=f16 kv_dtype=e4m3fnuz"}) {
    for (const char* problem :
         {"q=2x1x8x128 kv=2x300x2x128 kv_lengths k_scale v_scale",
          "q=1x70x2x64 kv=1x90x2x64 causal lse k_scale",
          "q=2x2x4x32 kv=9x16x2x32 pages_each=4 softcap=9 k_scale v_scale",
          "q=1x3x2x37 kv=1x50x1x37 sink_logits v_scale", "q=1x2x1x160 kv=1x40x1x160"}) {
      expect_matches(GetParam(), concat("attention ", types, " ", problem));
    }
  }
}

TEST_P(Fp8Cache, AppendingWritesIt) {
  for (const char* types : {"dtype=bf16 kv_dtype=e4m3", "dtype=f32 kv_dtype=e5m2fnuz"}) {
    for (const char* tokens :
         {"kv=2x3x2x32 q=2x3x4x32 rotary=20x16 k_scale v_scale", "kv=3x2x3x13 v_scale"}) {
      expect_matches(GetParam(), concat("append_kv pages=12x5 pages_each=4 ", types, " ", tokens));
    }
  }
}

}  // namespace
}  // namespace tw::test
