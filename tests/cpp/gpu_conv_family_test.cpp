// The GPU's direct, Winograd and FFT solvers: each kernel, and what only large problems or limits
// bring out.
#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "gpu/solvers.h"
#include "gpu_suite.h"

namespace tw::test {
namespace {

TW_ON_EVERY_GPU(GpuConvFamily);
using enum ConvProblem::Slot;

constexpr const char* kForward = " bias residual activation=gelu";
constexpr const char* kDataGradient = " direction=data_gradient accumulate";
constexpr const char* kWeightGradient = " direction=weight_gradient bias accumulate";
constexpr const char* kDirections[] = {kForward, kDataGradient, kWeightGradient};

Backend only(const gpu::Device& device, const std::string& way, Index workspace = kMaxElements) {
  return named(on_gpu(device, {workspace}), {way});
}

void expect_every_direction_matches(const Backend& backend, const std::string& layer) {
  for (const char* direction : kDirections) {
    expect_matches(backend, concat("conv ", layer, direction));
  }
}

// The same GPU, planned for as if small problems filled it.
gpu::Device with_one_compute_unit(const gpu::Device& device) {
  gpu::DeviceProperties properties = device.properties();
  properties.compute_units = 1;
  return {device.runtime(), device.index(), properties};
}

Offer ask(decltype(gpu::direct_conv) solver, const gpu::Device& device, const std::string& layer,
          Index workspace = kMaxElements) {
  return solver(std::get<ConvProblem>(parse_problem("conv " + layer)), device, {workspace});
}

double least_seconds(const Offer& offer) {
  double least = INFINITY;
  for (const Configuration& each : offer.configurations) least = std::min(least, each.seconds);
  return least;
}

TEST_P(GpuConvFamily, EveryDirectUnitMatchesInBothForms) {
  const std::pair<const char*, const char*> layers[] = {
      {"single", "input=2x9x7x6 weight=9x1x3x4 pad=1 groups=9"},
      {"long_single", "input=1x5x16x9 weight=5x1x15x4 pad=7x1 groups=5"},
      {"four_filters", "input=1x6x16x5 weight=6x3x3x8 pad=1x4 groups=2"},
      {"eight_filters", "input=1x3x8x7 weight=24x3x3x5 pad=2 stride=2 layout=nhwc"},
      {"group_chunk", "input=1x40x3x5x9 weight=40x1x2x2x3 pad=1 groups=40 layout=ndhwc"},
      {"channel_chunk", "input=2x56x7x9 weight=3x56x2x3 pad=1 dilation=2 layout=nhwc"}};
  for (const auto& [unit, layer] : layers) {
    for (const char* dtype : kFloatTypes) {
      for (const char* direction : {kForward, kWeightGradient}) {
        expect_matches(only(*GetParam(), concat("direct ", unit)),
                       concat("conv dtype=", dtype, " ", layer, direction));
      }
    }
  }
}

TEST_P(GpuConvFamily, DirectStripsOfSeveralRunsMatch) {
  const gpu::Device small = with_one_compute_unit(*GetParam());
  for (const char* layer :
       {"input=2x16x45x43 weight=16x1x3x3 pad=2 dilation=2 groups=16",
        "dtype=f16 input=1x64x45x43 weight=128x1x3x3 pad=1 groups=64 layout=nhwc",
        "input=2x8x70x83 weight=2x8x3x3 pad=1 layout=nhwc",
        // More weights than LDS holds at once.
        "input=1x3x41x38 weight=136x3x5x5 pad=2 layout=nhwc"}) {
    expect_every_direction_matches(only(small, "direct"), layer);
  }
}

TEST_P(GpuConvFamily, DirectKeepsNanOutOfTheTapsThatMissIt) {
  for (const char* layout : {"nchw", "nhwc"}) {
    expect_matches(
        only(*GetParam(), "direct"),
        concat("conv input=1x8x9x9 weight=8x1x3x3 groups=8 direction=weight_gradient layout=",
               layout),
        [](Data& data) { data.set(kInput, {0, 2, 8, 8}, NAN); },
        [](const Data& data) {
          EXPECT_TRUE(std::isnan(data.get(kWeight, {2, 0, 2, 2})));
          EXPECT_TRUE(std::isfinite(data.get(kWeight, {2, 0, 1, 2})));
          EXPECT_TRUE(std::isfinite(data.get(kWeight, {2, 0, 2, 1})));
        });
  }
}

TEST_P(GpuConvFamily, LongWeightGradientsMatchSplitOrWhole) {
  const std::tuple<decltype(&gpu::direct_conv), const char*, std::string> cases[] = {
      {gpu::direct_conv, "direct", "input=4x32x30x30 weight=32x1x3x3 groups=32 layout=nhwc"},
      {gpu::winograd_conv, "small_fused", "input=2x7x40x40 weight=6x7x3x3"},
      {gpu::fft_conv, "fft fused", "input=12x3x3000 weight=3x1x90 groups=3"}};
  for (const auto& [solver, way, layer] : cases) {
    const std::string line = layer + kWeightGradient;
    const std::string unbiased = layer + " direction=weight_gradient";
    EXPECT_GT(ask(solver, *GetParam(), unbiased).configurations.back().workspace, 0) << line;
    EXPECT_EQ(ask(solver, *GetParam(), line, 0).configurations.back().workspace, 0) << line;
    for (const Index workspace : {Index{0}, kMaxElements}) {
      expect_matches(only(*GetParam(), way, workspace), "conv " + line);
    }
  }
}

TEST_P(GpuConvFamily, TheEstimatesFavourEachFamilyOnItsOwnGround) {
  const auto expect_quickest = [&](decltype(gpu::direct_conv) quickest, const char* layer) {
    for (const char* direction : kDirections) {
      for (const char* layout : {" layout=nchw", " layout=nhwc"}) {
        const std::string line = concat(layer, layout, direction);
        const double seconds = least_seconds(ask(quickest, *GetParam(), line));
        for (const auto other :
             {gpu::implicit_gemm_conv, gpu::direct_conv, gpu::winograd_conv, gpu::fft_conv}) {
          EXPECT_LE(seconds, least_seconds(ask(other, *GetParam(), line))) << line;
        }
      }
    }
  };
  expect_quickest(gpu::direct_conv,
                  "dtype=f16 input=8x144x56x56 weight=144x1x3x3 pad=1 groups=144");
  expect_quickest(gpu::direct_conv, "input=8x96x56x56 weight=96x1x7x7 pad=3 groups=96");
  expect_quickest(gpu::fft_conv, "input=4x256x16384 weight=256x1x4096 pad=4095:0 groups=256");
  expect_quickest(gpu::fft_conv, "input=32x64x64x64 weight=64x64x13x13 pad=6");
}

TEST_P(GpuConvFamily, OtherLayersAreRefusedWithAReason) {
  const auto refusal = [&](decltype(gpu::direct_conv) solver, const char* filter) {
    return ask(solver, *GetParam(), concat("input=1x5x12x12 weight=5x5x", filter)).refusal;
  };
  EXPECT_NE(refusal(gpu::direct_conv, "3x3"), "");
  EXPECT_NE(refusal(gpu::fft_conv, "1x1"), "");
  for (const char* filter : {"1x1", "5x5", "3x3 stride=2", "2x2 stride=2"}) {
    EXPECT_NE(refusal(gpu::winograd_conv, filter), "") << filter;
  }
  for (const char* filter : {"4x4 stride=2", "3x3 stride=2 dilation=2", "1x2"}) {
    EXPECT_EQ(refusal(gpu::winograd_conv, filter), "") << filter;
  }
}

TEST_P(GpuConvFamily, PassesMatchInChunksOfEverything) {
  constexpr Index kWorkspace = 40000;
  for (const char* layer : {"input=1x42x9x8 weight=38x21x3x3 pad=1 groups=2",
                            "dtype=f16 input=2x35x12x9 weight=37x35x4x3 stride=2x1 layout=nhwc"}) {
    expect_every_direction_matches(only(*GetParam(), "small_passes", kWorkspace), layer);
  }
  const gpu::Device small = with_one_compute_unit(*GetParam());
  expect_every_direction_matches(only(small, "fft passes", 4 * kWorkspace),
                                 "input=3x33x200 weight=35x33x7 pad=3");
}

TEST_P(GpuConvFamily, WorkspaceKeepsItsLimitWhateverTheVolume) {
  for (const auto solver : {gpu::winograd_conv, gpu::fft_conv}) {
    for (const Index depth : {64, 640, 64000}) {
      for (const char* direction : kDirections) {
        const std::string layer =
            concat("input=1x64x", depth, "x64x64 weight=64x64x3x3x3 pad=1", direction);
        for (const Index limit : {Index{0}, Index{1} << 20, kMaxElements}) {
          const Offer offer = ask(solver, *GetParam(), layer, limit);
          EXPECT_FALSE(offer.configurations.empty()) << layer;
          for (const Configuration& each : offer.configurations) {
            EXPECT_LE(each.workspace, min(limit, Index{128} << 20)) << layer << " " << each.name;
          }
        }
      }
    }
  }
}

TEST_P(GpuConvFamily, FusedWinogradMatchesOverSeveralBlocks) {
  const Backend fused = only(*GetParam(), "small_fused", 0);
  expect_every_direction_matches(fused, "input=1x70x13x12 weight=74x35x3x3 pad=1 groups=2");
  expect_every_direction_matches(fused, "dtype=f16 input=1x9x3x8x9 weight=8x9x3x2x3 pad=1");
  expect_every_direction_matches(
      fused, "dtype=bf16 input=1x11x5x6 weight=11x7x4x4 stride=2 pad=1 transposed layout=nhwc");
}

TEST_P(GpuConvFamily, FusedFftKeepsItsTapsOverSeveralTiles) {
  const gpu::Device small = with_one_compute_unit(*GetParam());
  expect_every_direction_matches(only(small, "fft fused"),
                                 "input=7x3x40x50 weight=3x1x11x9 pad=4 groups=3");
}

TEST_P(GpuConvFamily, FftCutsAFilterLongerThanAnyTile) {
  expect_every_direction_matches(only(*GetParam(), "fft"), "input=1x1x5600 weight=1x1x5001");
}

TEST_P(GpuConvFamily, WinogradRoundsOperandsOnlyWhereTheBoundAllows) {
  const auto precision = [&](const char* layer) {
    return ask(gpu::winograd_conv, *GetParam(), layer).configurations.at(0).precision;
  };
  EXPECT_EQ(precision("dtype=bf16 input=1x8x32x32 weight=8x8x3x3 pad=1"),
            GetParam()->has("matrix_bf16") ? "bf16" : "f32");
  EXPECT_EQ(precision("dtype=bf16 input=1x8x32x32x32 weight=8x8x3x3x3 pad=1"), "f32");
  for (const char* dtype : {"f16", "bf16"}) {
    for (const char* shape : {"6x6x6 weight=8x16x3x3x3", "2x2 weight=64x16x3x3"}) {
      expect_every_direction_matches(only(*GetParam(), "small_passes"),
                                     concat("dtype=", dtype, " pad=1 input=1x16x", shape));
    }
  }
}

TEST_P(GpuConvFamily, WinogradSurvivesOperandsNearTheLimitOfFp16) {
  const auto scale = [](int large, int small) {
    return [=](Data& data) {
      data.change(large, [](const Sizes&, float x) { return std::copysign(65504.0F, x); });
      data.change(small, [](const Sizes&, float x) { return x / 256; });
    };
  };
  const Backend winograd = only(*GetParam(), "winograd");
  const std::string line = "conv dtype=f16 input=1x8x10x10 weight=8x8x3x3 pad=1";
  expect_matches(winograd, line, scale(kInput, kWeight));
  expect_matches(winograd, line, scale(kWeight, kInput));
  expect_matches(winograd, line + " direction=weight_gradient", scale(kOutput, kInput));
}

}  // namespace
}  // namespace tw::test
