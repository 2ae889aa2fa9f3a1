// Each specialised family, on seeded problems of the kind that it is for.
#include "checks.h"
#include "core/text.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(ConvFamily);

void expect_random_problems_match(const Backend& backend, std::string_view family,
                                  std::string (RandomProblems::*draw)()) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(5, unit);
    for (int i = 0; i < (backend.is_gpu ? 12 : 60); ++i) {
      expect_matches(backend.only(family), (random.*draw)());
    }
  }
}

TEST_P(ConvFamily, DirectMatches) {
  expect_random_problems_match(GetParam(), "direct", &RandomProblems::thin_conv);
}

TEST_P(ConvFamily, DepthwiseMatches) {
  expect_random_problems_match(GetParam(), "direct", &RandomProblems::depthwise_conv);
}

// Not all of these suit the direct family.
TEST_P(ConvFamily, NarrowGroupsMatch) {
  if (GetParam().is_gpu) GTEST_SKIP() << "only the CPU has a kernel for them";
  RandomProblems random(5);
  for (int i = 0; i < 60; ++i) {
    expect_matches(GetParam().only(std::vector<std::string_view>{"direct", "implicit_gemm"}),
                   random.narrow_groups_conv());
  }
}

// In fp32 the CPU uses the tensors in place, and its last tile of lanes overlaps.
TEST_P(ConvFamily, BandsMatchWithRaggedTiles) {
  if (GetParam().is_gpu) GTEST_SKIP() << "these sizes are the CPU's edges";
  for (const char* layer : {"input=2x40x9x21 weight=40x1x3x3 groups=40 pad=1",
                            "input=2x24x14x37 weight=24x1x5x5 groups=24 pad=2 stride=2",
                            "input=1x264x7x7 weight=264x1x3x3 groups=264 pad=1",
                            "input=1x17x6x20 weight=17x1x2x3 groups=17 pad=1x4 stride=2x1",
                            "input=1x20x5x17 weight=20x1x4x4 groups=20 pad=1 stride=2 transposed",
                            "input=2x40x9x10 weight=40x8x3x3 groups=5 pad=1",
                            "input=1x96x11x7 weight=96x32x3x3 groups=3 pad=1 stride=2",
                            "input=1x64x9x512 weight=64x32x3x3 groups=2 pad=1 stride=2",
                            "input=1x33x30x512 weight=33x1x3x3 groups=33 pad=1"}) {
    for (const char* layout : {"nchw", "nhwc"}) {
      for (const char* pass : {"bias", "bias activation=relu", "direction=data_gradient",
                               "bias direction=weight_gradient accumulate"}) {
        expect_matches(GetParam().only("direct"),
                       concat("conv layout=", layout, " ", layer, " ", pass));
      }
    }
  }
}

TEST_P(ConvFamily, WinogradMatches) {
  expect_random_problems_match(GetParam(), "winograd", &RandomProblems::small_filter_conv);
}

TEST_P(ConvFamily, FftMatches) {
  expect_random_problems_match(GetParam(), "fft", &RandomProblems::large_filter_conv);
}

}  // namespace
}  // namespace tw::test
