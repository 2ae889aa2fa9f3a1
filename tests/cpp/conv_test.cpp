#include <algorithm>
#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Conv);
using enum ConvProblem::Slot;

// The others may spread a NaN across a tile.
Backend exact_families(const Backend& all) { return all.only({"implicit_gemm", "gemm", "direct"}); }

void expect_both_layouts_match(const Backend& backend, const std::string& fields) {
  for (const char* layout : {"nchw", "nhwc"}) {
    expect_matches(backend, concat("conv layout=", layout, " ", fields));
  }
}

constexpr const char* kGradients[] = {" direction=data_gradient", " direction=weight_gradient"};

void expect_gradients_match(const Backend& backend, const std::string& fields) {
  for (const char* direction : kGradients) expect_both_layouts_match(backend, fields + direction);
}

TEST_P(Conv, RandomProblemsMatch) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(2, unit);
    for (int i = 0; i < (GetParam().is_gpu ? 25 : 120); ++i)
      expect_matches(GetParam(), random.conv());
  }
}

TEST_P(Conv, LayersOfSeveralBlocksMatch) {
  expect_both_layouts_match(GetParam(), "input=2x131x9x9 weight=133x131x3x3 pad=1 bias");
  expect_both_layouts_match(GetParam(), "dtype=bf16 input=1x131x9x9 weight=20x131x3x3 pad=1");
  expect_both_layouts_match(GetParam(), "dtype=f16 input=1x8x50x47 weight=24x8x3x3 pad=1");
  expect_both_layouts_match(GetParam(), "dtype=f16 input=2x64x12x12 weight=64x64x3x3 pad=1 bias");
  expect_both_layouts_match(GetParam(), "input=1x3x5 weight=1030x3x2 bias");
  if (!GetParam().is_gpu) {  // These are slow to emulate.
    expect_both_layouts_match(GetParam(), "input=1x2x3000 weight=3x2x1100 pad=40");
    expect_both_layouts_match(GetParam(), "input=1x3x60x60 weight=16x3x7x7 pad=3 stride=2");
  }
  expect_both_layouts_match(GetParam(), "input=1x3x30x30 weight=16x3x7x7 pad=3 stride=2");
}

TEST_P(Conv, WindowsThatLieInThePaddingMatch) {
  expect_both_layouts_match(GetParam(), "input=1x4x2x2 weight=5x4x3x3 pad=9 bias");
  expect_both_layouts_match(GetParam(), "input=2x4x5 weight=9x4x3 pad=1000 dilation=1000");
  expect_both_layouts_match(GetParam(), "input=2x4x5x5 weight=9x4x2x2 stride=1000000000000");
  expect_both_layouts_match(GetParam(), "input=2x4x3x3 weight=9x4x1x1 pad=2 stride=2");
}

// The CPU leaves those taps out, tile by tile.
TEST_P(Conv, LayersWithMostTapsInThePaddingMatch) {
  const Backend general = GetParam().only("implicit_gemm");
  for (const char* layer :
       {"input=2x17x9x11 weight=19x17x3x3 pad=7 dilation=7",
        "dtype=bf16 input=1x131x8x7 weight=16x131x3x3 pad=6 dilation=6",
        "dtype=f16 input=3x16x2x2x2 weight=16x16x4x4x4 pad=3 dilation=2",
        "input=1x32x9x30 weight=32x16x2x5 pad=12x30 dilation=11x13 stride=2x3 groups=2",
        "input=2x16x3 weight=7x16x3 pad=40"}) {
    expect_both_layouts_match(general, concat(layer, " bias"));
    expect_both_layouts_match(general, concat(layer, kGradients[0]));
  }
}

TEST_P(Conv, RowsThatAreGroupedByTheirTapsKeepTheirResiduals) {
  expect_both_layouts_match(GetParam().only("implicit_gemm"),
                            "input=2x16x12x13 weight=9x16x3x3 pad=8 dilation=8 bias residual");
}

// The CPU multiplies one patch by every phase's filters, if those fill whole strips.
TEST_P(Conv, UpsamplingLayersMatch) {
  if (GetParam().is_gpu) GTEST_SKIP() << "these sizes are the CPU's edges";
  for (const char* layer :
       {"input=2x9x5x11 weight=9x64x2x2 stride=2", "input=1x530x3x4 weight=530x320x2x2 stride=2",
        "input=1x6x4x5 weight=6x80x3x3 stride=3 pad=3", "input=1x5x1x1 weight=5x64x2x2 stride=2",
        "input=2x10x3x9 weight=10x64x2x2 stride=3x2 groups=2",
        "input=1x4x5x6 weight=4x64x4x4 stride=2 pad=2", "input=1x7x6x9 weight=7x192x2x1 stride=2x1",
        "dtype=bf16 input=1x19x2x3x9 weight=19x64x2x2x2 stride=2",
        "dtype=f16 input=2x5x33 weight=5x48x4 stride=4"}) {
    for (const char* epilogue : {"", " bias residual activation=relu"}) {
      expect_both_layouts_match(GetParam().only("implicit_gemm"),
                                concat(layer, " transposed", epilogue));
    }
  }
  expect_both_layouts_match(
      GetParam().only("implicit_gemm"),
      "input=2x64x11x20 weight=7x64x2x2 stride=2 direction=data_gradient accumulate");
}

TEST_P(Conv, NarrowGroupsMatchAtEveryWidth) {
  if (GetParam().is_gpu) GTEST_SKIP() << "the widths are those of the CPU's tiles";
  for (const Index side : {6, 7, 9, 13, 14, 15, 21, 23, 28}) {
    for (const char* weight : {" weight=16x1x3x3 groups=16", " weight=14x8x3x3 groups=2"}) {
      const std::string layer = concat("input=1x16x", Sizes(2, side), weight, " pad=1");
      expect_both_layouts_match(GetParam().only("direct"), layer);
      expect_gradients_match(GetParam().only("direct"), layer);
    }
  }
}

TEST_P(Conv, NoInputChannelsGiveTheBias) {
  expect_both_layouts_match(GetParam(), "input=2x0x6x6 weight=5x0x3x3 bias");
}

TEST_P(Conv, VolumesOfSidePowerOfTwoPlusTwoMatch) {
  for (const Index side : {4, 6, 10, 18}) {
    expect_both_layouts_match(GetParam(),
                              concat("dtype=bf16 input=1x8x", Sizes(3, side), " weight=8x8x3x3x3"));
  }
}

TEST_P(Conv, DepthwiseInThreeDimensionsMatches) {
  expect_both_layouts_match(GetParam(),
                            "dtype=f16 input=1x3x5x4x12 weight=3x1x5x5x5 pad=2 groups=3");
  if (GetParam().is_gpu) return;  // This one is slow to emulate.
  expect_both_layouts_match(GetParam(), "input=1x6x5x9x12 weight=6x1x5x5x5 pad=2 groups=6");
}

TEST_P(Conv, DilatedOneDimensionalLayersMatch) {
  for (const Index gap : {1, 3, 5}) {
    expect_both_layouts_match(
        GetParam(),
        concat("dtype=f16 input=1x512x40 weight=32x512x3 pad=", gap, " dilation=", gap));
  }
}

TEST_P(Conv, OneLargeFilterInHalfPrecisionMatches) {
  expect_matches(GetParam(), "conv dtype=f16 input=1x1x48x50 weight=1x1x23x23");
}

TEST_P(Conv, GradientsOfTheKnownHardLayersMatch) {
  expect_gradients_match(GetParam(), "dtype=bf16 input=1x8x6x6x6 weight=8x8x3x3x3 bias");
  expect_gradients_match(GetParam(), "dtype=f16 input=1x3x5x4x12 weight=3x1x5x5x5 pad=2 groups=3");
  if (GetParam().is_gpu) return;  // The rest are slow to emulate.
  expect_gradients_match(GetParam(), "dtype=f16 input=1x512x40 weight=32x512x3 pad=5 dilation=5");
  expect_gradients_match(GetParam(), "dtype=f16 input=1x1x48x50 weight=1x1x23x23");
  expect_gradients_match(GetParam(), "input=2x131x9x9 weight=133x131x3x3 pad=1 bias accumulate");
  expect_gradients_match(GetParam(), "input=1x2x3000 weight=3x2x1100 pad=40");
  expect_gradients_match(GetParam(), "input=1x3x5 weight=1030x3x2 bias");
}

// Each has more boxes, panels or blocks of terms than one task holds at once.
TEST_P(Conv, LayersLargerThanTheBuffersMatch) {
  if (GetParam().is_gpu) GTEST_SKIP() << "these are sized for the CPU's buffers";
  for (const char* layer :
       {"input=1x20x150x150 weight=40x20x3x3 pad=1 bias",
        "input=1x600x18x18 weight=140x600x3x3 bias", "input=1x18x22x22x22 weight=18x18x3x3x3 pad=1",
        "input=2x20x70x70 weight=20x1x15x15 pad=7 groups=20 bias",
        "input=1x2x9000 weight=2x2x2500 dilation=2 stride=3"}) {
    for (const char* direction : {" layout=nhwc", kGradients[0], kGradients[1]}) {
      expect_matches(GetParam(), concat("conv ", layer, direction));
    }
  }
}

TEST_P(Conv, StridePhasesOfEveryKindMatch) {
  for (const char* layer : {"input=2x8x3x3 weight=8x6x4x4 stride=4",               // One tap each.
                            "input=2x8x1x1 weight=8x6x4x3 dilation=2",             // One input.
                            "input=2x8x4x3 weight=8x6x1x2 stride=3 output_pad=2",  // Gaps.
                            "input=1x8x7 weight=8x6x5 stride=4 dilation=6 pad=3"}) {
    expect_both_layouts_match(GetParam(),
                              concat(layer, " transposed bias residual activation=gelu"));
  }
  expect_gradients_match(GetParam(),
                         "input=2x4x5x5 weight=9x4x2x2 stride=1000000000000 accumulate");
  expect_gradients_match(GetParam(), "input=2x4x5 weight=9x4x3 pad=1000 dilation=1000");
}

TEST_P(Conv, EmptySumsGiveZeroGradients) {
  expect_gradients_match(GetParam(), "input=0x3x6x6 weight=5x3x3x3 bias");
  expect_gradients_match(GetParam(), "input=2x3x6x6 weight=0x3x3x3 stride=2");
  expect_gradients_match(GetParam(), "input=2x0x6x6 weight=5x0x1x1 bias");
  expect_gradients_match(GetParam(), "input=2x3x0x6 weight=5x3x3x3 pad=2 bias");
}

TEST_P(Conv, ActivationsKeepNanAndLargeValues) {
  for (const char* activation : {"relu", "silu", "gelu"}) {
    expect_matches(GetParam(),
                   concat("conv input=1x1x40 weight=2x1x1 residual activation=", activation),
                   [](Data& data) {
                     Index at = 0;
                     for (const float value : {NAN, INFINITY, -200.0F, 200.0F, -1e30F}) {
                       data.set(kResidual, {0, 1, at++}, value);
                     }
                   });
  }
}

TEST_P(Conv, TheSameWeightGradientTwiceHasTheSameBits) {
  const Problem problem =
      parse_problem("conv input=4x4x24x24 weight=4x4x3x3 bias direction=weight_gradient");
  for (const Way& way : GetParam().ways(problem)) {
    const Data first(problem, 0), second(problem, 0);
    way.run(first.buffers());
    way.run(second.buffers());
    for (const int slot : {kWeight, kBias}) {
      EXPECT_TRUE(std::ranges::equal(first.storage(slot), second.storage(slot))) << way.name;
    }
  }
}

TEST_P(Conv, NanReachesTheTapsThatReadItOnly) {
  expect_matches(
      exact_families(GetParam()),
      "conv input=1x2x9x9 weight=2x1x3x3 groups=2 direction=weight_gradient",
      [](Data& data) { data.set(kInput, {0, 1, 4, 8}, NAN); },
      [](const Data& data) {
        EXPECT_TRUE(std::isnan(data.get(kWeight, {1, 0, 1, 2})));
        EXPECT_TRUE(std::isfinite(data.get(kWeight, {1, 0, 1, 1})));
      });
}

// The last row and column are under the last taps alone, however the tiles fall.
TEST_P(Conv, NanInADepthwiseLayersCornerReachesOneTap) {
  for (const char* layout : {"nchw", "nhwc"}) {
    expect_matches(
        GetParam().only("direct"),
        concat("conv input=1x20x9x21 weight=20x1x3x3 groups=20 direction=weight_gradient layout=",
               layout),
        [](Data& data) { data.set(kInput, {0, 17, 8, 20}, NAN); },
        [](const Data& data) {
          EXPECT_TRUE(std::isnan(data.get(kWeight, {17, 0, 2, 2})));
          EXPECT_TRUE(std::isfinite(data.get(kWeight, {17, 0, 1, 2})));
          EXPECT_TRUE(std::isfinite(data.get(kWeight, {17, 0, 2, 1})));
        });
  }
}

TEST_P(Conv, NanReachesTheWindowsOverItOnly) {
  for (const char* dtype : kFloatTypes) {
    expect_matches(
        exact_families(GetParam()),
        concat("conv input=1x6x9x9 weight=4x3x3x3 pad=1 groups=2 dtype=", dtype),
        [](Data& data) { data.set(kInput, {0, 2, 4, 8}, NAN); },
        [](const Data& data) {
          EXPECT_TRUE(std::isnan(data.get(kOutput, {0, 1, 5, 7})));
          EXPECT_TRUE(std::isfinite(data.get(kOutput, {0, 1, 5, 0})));
          EXPECT_TRUE(std::isfinite(data.get(kOutput, {0, 2, 4, 8})));
        });
  }
}

}  // namespace
}  // namespace tw::test
