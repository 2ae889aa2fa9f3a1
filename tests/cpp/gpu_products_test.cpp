// The GPU's product kernels and bias gradient: each tile, way of fetching and part of the epilogue.
#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "gpu/plans.h"
#include "gpu/solvers.h"
#include "gpu_suite.h"
#include "reference/reference.h"

namespace tw::test {
namespace {

TW_ON_EVERY_GPU(GpuProducts);
using enum ConvProblem::Slot;

constexpr const char* kDirections[] = {"forward bias residual activation=silu",
                                       "data_gradient accumulate",
                                       "weight_gradient bias accumulate"};

Backend products(const gpu::Device& device, const Allowance& allowance = {}) {
  return named(on_gpu(device, allowance), {"gemm"});
}

ConvProblem parse_conv(const std::string& line) {
  return std::get<ConvProblem>(parse_problem(line));
}

void expect_every_direction_matches(const Backend& backend, const std::string& layer) {
  for (const char* direction : kDirections) {
    expect_matches(backend, concat("conv ", layer, " direction=", direction));
  }
}

TEST_P(GpuProducts, SquareAndNarrowTilesMatchInEveryDirection) {
  for (const char* dtype : kFloatTypes) {
    for (const char* layer : {"input=2x40x7x6 weight=136x40x3x3 pad=1",
                              "input=1x32x9x8 weight=48x16x3x3 groups=2 stride=2",
                              "input=1x40x5x5 weight=40x40x2x1 weight_layout=nchw",
                              "input=1x8x5x5 weight=8x8x2x1 weight_layout=nchw"}) {
      expect_every_direction_matches(products(*GetParam()),
                                     concat("layout=nhwc dtype=", dtype, " ", layer));
    }
  }
}

TEST_P(GpuProducts, StepsOfSeveralTapsMatch) {
  for (const Index taps : {2, 3, 4, 5, 7}) {
    for (const Index channels : {3, 8, 40}) {
      expect_matches(products(*GetParam()),
                     concat("conv layout=nhwc dtype=", kFloatTypes[taps % 3], " input=1x", channels,
                            "x3x14 weight=8x", channels, "x2x", taps, " pad=1x3 dilation=1x2"));
    }
  }
}

TEST_P(GpuProducts, WindowsFarApartMatchInEveryDirection) {
  for (const char* layer : {"weight=8x8x3 pad=5000000000 dilation=5000000000",
                            "weight=8x8x2 pad=5000000000 stride=5000000000",
                            "weight=8x8x2 pad=2000000000:0 stride=1000000000"}) {
    expect_every_direction_matches(products(*GetParam()),
                                   concat("layout=nhwc input=3x8x5 ", layer));
  }
}

TEST_P(GpuProducts, GemmTakesPointwiseLayersInEveryDirection) {
  for (const char* layer :
       {"input=1x40x4x6", "input=3x40x4x6", "input=3x40x5x5", "input=3x40x6x6 stride=2",
        "input=3x40x4x6 layout=nhwc", "input=3x40x5x6 stride=2 layout=nhwc",
        "input=3x80x4x6 groups=2 layout=nhwc"}) {
    expect_every_direction_matches(on_gpu(*GetParam()).only("gemm"),
                                   concat("dtype=f16 weight=48x40x1x1 ", layer));
  }
}

TEST_P(GpuProducts, GroupsOfFewFiltersGetTheNarrowTile) {
  for (const Index width : {8, 16}) {
    for (const char* direction : kDirections) {
      const std::string line =
          concat("conv dtype=f16 layout=nhwc groups=32 pad=1 input=32x", 32 * width,
                 "x28x28 weight=", 32 * width, "x", width, "x3x3 direction=", direction);
      const Offer offer = gpu::implicit_gemm_conv(parse_conv(line), *GetParam(), {});
      EXPECT_TRUE(gpu::fastest(offer.configurations).name.starts_with("16x")) << line;
    }
  }
}

// Unsplit, the first is summed in several blocks.
TEST_P(GpuProducts, LongGradientSumsMatchInAnyWorkspace) {
  const std::string line =
      "conv input=1x4x100x100 weight=4x4x3x3 pad=1 bias direction=weight_gradient layout=nhwc";
  for (const Index limit : {0, 100, 20'000, 100'000}) {
    const Allowance allowance{.max_workspace = limit};
    const Offer offer = gpu::implicit_gemm_conv(parse_conv(line), *GetParam(), allowance);
    for (const Configuration& plan : offer.configurations) EXPECT_LE(plan.workspace, limit);
    Backend backend =
        named(products(*GetParam(), allowance), {limit < 20'000 ? "16x128_along" : "16x128_split"});
    backend.ways = [all = backend.ways](const Problem& problem) {
      return std::vector{all(problem).at(0)};
    };
    expect_matches(backend, line);
  }
}

// The layers have no channels, so the bias is all that is summed.
TEST_P(GpuProducts, BiasGradientsMatchInEveryLayout) {
  const auto expect_bias_matches = [&](const char* dtype, const char* layer) {
    expect_matches(named(products(*GetParam()), {"gpu_gemm 128x128"}),
                   concat("conv bias direction=weight_gradient dtype=", dtype, " ", layer));
  };
  for (const char* dtype : kFloatTypes) {
    for (const char* layer :
         {"input=3x0x5x7 weight=72x0x1x1 layout=nhwc", "input=3x0x5x7 weight=67x0x1x1 layout=nhwc",
          "input=3x0x4x6 weight=67x0x1x1", "input=3x0x5x7 weight=67x0x1x1",
          "input=2x0x5x3x8 weight=67x0x1x1x1 output_strides=32768x-384x64x16x1",
          "input=0x0x4x4 weight=67x0x1x1"}) {
      expect_bias_matches(dtype, layer);
    }
  }
  // These are long enough to be split.
  expect_bias_matches("f16", "input=3x0x23x23 weight=72x0x1x1 layout=nhwc");
  expect_bias_matches("f32", "input=3x0x47x47 weight=64x0x1x1");
}

TEST_P(GpuProducts, ActivationsAreAccurateAtEveryPoint) {
  constexpr Index kPoints = 2000;
  for (const char* activation : {"relu", "silu", "gelu"}) {
    const std::string line =
        concat("conv input=1x1x", kPoints, " weight=1x1x1 activation=", activation);
    const ConvProblem conv = parse_conv(line);
    const auto point = [](const Sizes& at, float) { return static_cast<float>(at[2]) / 83 - 12; };
    expect_matches(
        products(*GetParam()), line,
        [&](Data& data) {
          data.change(kInput, point);
          data.set(kInput, {0, 0, 0}, NAN);
          data.set(kInput, {0, 0, 1}, INFINITY);
          data.set(kInput, {0, 0, 2}, -3e38F);
          data.set(kWeight, {0, 0, 0}, 1);
        },
        [&](const Data& data) {
          for (Index i = 3; i < kPoints; ++i) {
            const double x = data.get(kInput, {0, 0, i}),
                         exact = reference::conv(conv, data.buffers(), {0, 0, i});
            // In the tail, rounding the exponent costs about as much as rounding x would.
            ASSERT_NEAR(data.get(kOutput, {0, 0, i}), exact,
                        1e-7 * (6 + (x < 0 ? x * x : 0)) * std::abs(exact))
                << x;
          }
        });
  }
}

// Small integers keep the sums exact, and far beyond what bf16 can hold.
TEST_P(GpuProducts, SixteenBitOperandsAccumulateInAnFp32Result) {
  constexpr Index kTerms = 600;
  const gpu::Device& device = *GetParam();
  for (const Index side : {13, 20, 24}) {
    const Problem problem =
        parse_problem(concat("matmul dtype=bf16 layout=nt m=", side, " n=", side, " k=", kTerms));
    Product product = Product::of(std::get<MatmulProblem>(problem));
    product.addend_slot = product.output_slot;
    for (ProductAxis* axis : {&product.m, &product.n}) axis->addend = axis->output;
    const auto value = [](Index at) { return static_cast<float>(at * at % 97); };
    std::vector<std::uint16_t> operand(side * kTerms);
    for (Index at = 0; at < std::ssize(operand); ++at) operand[at] = narrow_bf16(value(at));
    const gpu::Memory operands(device, 2 * std::ssize(operand)), result(device, 4 * side * side);
    operands.upload(0, reinterpret_cast<const std::byte*>(operand.data()), 2 * std::ssize(operand));

    for (const Configuration& plan : gpu::matmul_plans(product, device, {}, gpu::Result::kF32)) {
      const Configuration twice = chained("twice", {plan, plan});
      const gpu::Memory workspace(device, twice.workspace);
      std::vector<float> sums(side * side, 1);
      result.upload(0, reinterpret_cast<const std::byte*>(sums.data()), 4 * side * side);
      twice.prepare();
      twice.run({operands.data(), operands.data(), nullptr, result.data()},
                {workspace.data(), nullptr});
      result.download(0, reinterpret_cast<std::byte*>(sums.data()), 4 * side * side);
      for (Index at = 0; at < side * side; ++at) {
        float exact = 1;
        for (Index k = 0; k < kTerms; ++k)
          exact += 2 * value(at / side * kTerms + k) * value(at % side * kTerms + k);
        ASSERT_EQ(sums[at], exact) << plan.name;
      }
    }
  }
}

}  // namespace
}  // namespace tw::test
