#include <cfloat>
#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Attention);
using enum AttentionProblem::Slot;

TEST_P(Attention, RandomProblemsMatch) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(3, unit);
    for (int i = 0; i < (GetParam().is_gpu ? 25 : 80); ++i)
      expect_matches(GetParam(), random.attention());
  }
}

TEST_P(Attention, EveryShortLengthMatches) {
  for (const char* dtype : {"f16", "bf16"}) {
    expect_matches(GetParam(), concat("attention q=1x16x8x64 dtype=", dtype));
    for (Index length = 1; length <= 70; ++length) {
      expect_matches(GetParam(), concat("attention q=1x", length, "x1x64 lse dtype=", dtype,
                                        length % 3 == 0 ? " causal" : ""));
    }
  }
}

TEST_P(Attention, WidthsFromOneTo512Match) {
  for (const Index width : {1, 2, 7, 8, 32, 33, 40, 68, 80, 128, 129, 160, 256, 257, 511, 512}) {
    expect_matches(GetParam(), concat("attention q=1x37x1x", width, " kv=1x70x1x", width,
                                      " lse dtype=", kFloatTypes[width % 3]));
  }
  expect_matches(GetParam(), "attention dtype=bf16 q=1x20x1x512 v=1x20x1x1");
  expect_matches(GetParam(), "attention dtype=f16 q=1x20x1x1 v=1x20x1x512");
  expect_matches(GetParam(), "attention dtype=f32 q=1x2x1x40");
}

TEST_P(Attention, TheWidestHeadsMatch) {
  expect_matches(GetParam(), concat("attention dtype=bf16 q=1x30x1x", kMaxHeadWidth));
}

TEST_P(Attention, SequencesOfSeveralBlocksMatch) {
  expect_matches(GetParam(), "attention dtype=f16 q=1x600x2x16 kv=1x700x1x16 causal lse");
  expect_matches(GetParam(), "attention dtype=bf16 q=2x1x8x128 kv=2x1500x2x128 lse");
  expect_matches(GetParam(), "attention dtype=f32 q=1x4x1x16 kv=1x30000x1x16 lse");
}

TEST_P(Attention, BiasRowsOfAnyLengthAndStrideMatch) {
  expect_matches(GetParam(), "attention dtype=f16 q=1x498x1x32 bias");
  expect_matches(GetParam(), "attention dtype=f16 q=2x50x2x32 bias bias_strides=0x0x1x53");
  expect_matches(GetParam(), "attention dtype=bf16 q=2x50x2x32 bias=bool bias_strides=50x0x0x1");
}

TEST_P(Attention, OnlyVTransposedMatches) {
  expect_matches(GetParam(), "attention dtype=f16 q=1x62x16x128 v_strides=0x1x7936x62");
}

TEST_P(Attention, AQueryThatSeesNoKeyGivesZeroAndMinusInfinity) {
  const auto first_row_is_empty = [](const Data& data) {
    EXPECT_EQ(data.get(kOutput, {0, 0, 0, 3}), 0);
    EXPECT_EQ(data.get(kLse, {0, 0, 0}), -INFINITY);
  };
  const auto hide_first_row = [](Data& data) {
    data.change(kBias, [](const Sizes& at, float x) { return at[2] == 0 ? -INFINITY : x; });
  };
  expect_matches(GetParam(), "attention q=1x9x1x68 kv=1x0x1x68 lse", {}, first_row_is_empty);
  expect_matches(GetParam(), "attention q=1x90x1x8 kv=1x5x1x8 causal lse", {}, first_row_is_empty);
  expect_matches(GetParam(), "attention dtype=f16 q=1x9x1x8 bias lse", hide_first_row,
                 first_row_is_empty);
}

TEST_P(Attention, ABandOfAdditiveMinusInfinityMatches) {
  expect_matches(GetParam(), "attention dtype=f16 q=1x600x1x16 bias lse", [](Data& data) {
    data.change(kBias, [](const Sizes& at, float) {
      return std::abs(at[2] - at[3]) <= 10 ? 0 : -INFINITY;
    });
  });
}

TEST_P(Attention, ARowOfTheLowestFiniteBiasIsNotMasked) {
  for (const char* dtype : kFloatTypes) {
    expect_matches(
        GetParam(), concat("attention q=1x20x1x16 bias=f32 dtype=", dtype),
        [](Data& data) {
          data.change(kBias, [](const Sizes& at, float x) { return at[2] == 3 ? -FLT_MAX : x; });
        },
        [](const Data& data) { EXPECT_GT(std::abs(data.get(kOutput, {0, 3, 0, 0})), 0); });
  }
}

TEST_P(Attention, NanQueriesGiveNan) {
  for (const char* dtype : kFloatTypes) {
    expect_matches(
        GetParam(), concat("attention q=1x20x2x16 lse dtype=", dtype),
        [](Data& data) { data.change(kQ, [](const Sizes&, float) { return NAN; }); },
        [](const Data& data) { EXPECT_TRUE(std::isnan(data.get(kOutput, {0, 19, 1, 15}))); });
  }
}

TEST_P(Attention, NanInAHiddenKeyAffectsNothing) {
  // Matrix instructions multiply a hidden value by its weight of zero, which keeps a NaN.
  const auto poison_late_keys = [](Data& data) {
    const auto poison = [](const Sizes& at, float x) { return at[1] >= 21 ? NAN : x; };
    data.change(kK, poison);
    if (!GetParam().is_gpu) data.change(kV, poison);
  };
  const auto row_20_is_finite = [](const Data& data) {
    EXPECT_TRUE(std::isfinite(data.get(kOutput, {0, 20, 0, 0})));
  };
  for (const char* dtype : kFloatTypes) {
    const std::string line = concat("attention q=1x40x1x24 dtype=", dtype);
    expect_matches(GetParam(), line + " causal", poison_late_keys, row_20_is_finite);
    const auto mask_them = [&](Data& data) {
      poison_late_keys(data);
      data.change(kBias, [](const Sizes& at, float) { return at[3] < 21 ? 1 : 0; });
    };
    expect_matches(GetParam(), line + " bias=bool", mask_them, row_20_is_finite);
  }
}

TEST_P(Attention, ScoresFarApartGiveNoNan) {
  expect_matches(GetParam(), "attention dtype=f16 q=1x40x1x64 kv=1x300x1x64 scale=50 lse");
}

TEST_P(Attention, ScoresThatRiseOrFallAlongTheKeysMatch) {
  for (const float slope : {0.02F, 0.2F, -0.2F}) {
    expect_matches(
        GetParam(), "attention dtype=f16 q=1x20x1x16 kv=1x600x1x16 scale=1 lse", [&](Data& data) {
          data.change(kQ, [](const Sizes& at, float x) { return at[3] == 0 ? 1 : x / 4; });
          data.change(
              kK, [&](const Sizes& at, float x) { return at[3] == 0 ? slope * float(at[1]) : x; });
        });
  }
}

TEST_P(Attention, ConstantInputsGiveTheirValue) {
  expect_matches(
      GetParam(), "attention dtype=f16 q=1x4x1x64",
      [](Data& data) {
        for (const int slot : {kQ, kK, kV})
          data.change(slot, [](const Sizes&, float) { return 1; });
      },
      [](const Data& data) { EXPECT_EQ(data.get(kOutput, {0, 3, 0, 63}), 1); });
}

}  // namespace
}  // namespace tw::test
