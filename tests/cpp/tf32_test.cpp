// fp32 products where TF32 is allowed.
#include <bit>
#include <cfloat>
#include <cmath>
#include <regex>

#include "checks.h"
#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/plans.h"
#include "gpu/solvers.h"
#include "gpu_suite.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_GPU(Tf32);
using enum MatmulProblem::Slot;

// The product kernels' ways with less precision, or all of theirs if the device has none.
Backend reduced(const gpu::Device& device) {
  const std::string_view precision = gpu::tf32_precision(device);
  return named(on_gpu(device, {.tf32 = true}),
               {concat("gemm ", precision), concat("tiled ", precision)});
}

Configuration choice(const gpu::Device& device, const std::string& line, bool tf32) {
  const Problem problem = parse_problem(line);
  const auto* conv = std::get_if<ConvProblem>(&problem);
  const Offer offer =
      conv ? gpu::implicit_gemm_conv(*conv, device, {.tf32 = tf32})
           : gpu::tiled_matmul(std::get<MatmulProblem>(problem), device, {.tf32 = tf32});
  return gpu::fastest(offer.configurations);
}

TEST_P(Tf32, RunsOnlyWhereAllowedAndEstimatedFaster) {
  const gpu::Device& device = *GetParam();
  const std::string_view precision = gpu::tf32_precision(device);
  const std::string volume = "conv input=2x128x32x32x32 weight=128x128x3x3x3 pad=1 layout=ndhwc";
  for (const std::string& line :
       {std::string("matmul m=4096 n=4096 k=4096"), volume,
        volume + " stride=2 direction=data_gradient", volume + " bias direction=weight_gradient"}) {
    const Configuration exact = choice(device, line, false), allowed = choice(device, line, true);
    EXPECT_EQ(exact.precision, "f32") << line;
    EXPECT_LE(allowed.seconds, exact.seconds) << line;
    EXPECT_EQ(allowed.precision, precision.empty() || device.has("slow_bf16x3") ? "f32" : precision)
        << line;
  }
  EXPECT_EQ(choice(device, "matmul dtype=f16 m=4096 n=4096 k=4096", true).precision,
            name(gpu::precision(device, DType::kF16)));
}

TEST_P(Tf32, EveryWayOfFetchingMatches) {
  const Backend backend = reduced(*GetParam());
  for (const char* layout : {"nn", "nt", "tn", "tt"}) {
    expect_matches(backend, concat("matmul m=132 n=68 k=36 bias layout=", layout));
  }
  for (const char* layer : {"weight=36x36x2x3x3 pad=1 layout=ndhwc", "weight=36x36x1x1x1",
                            "weight=36x36x1x1x2 layout=ndhwc weight_layout=ncdhw"}) {
    for (const char* direction : {"forward", "data_gradient", "weight_gradient"}) {
      expect_matches(backend, concat("conv input=2x36x3x4x5 ", layer, " direction=", direction));
    }
  }
}

TEST_P(Tf32, RandomProblemsMatch) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(3, unit);
    for (int i = 0; i < 12; ++i) {
      const std::string line = i % 4 == 0 ? random.matmul() : random.conv();
      expect_matches(named(on_gpu(*GetParam(), {.tf32 = true}), {"gemm", "tiled"}),
                     std::regex_replace(line, std::regex("dtype=\\w+"), "dtype=f32"));
    }
  }
}

// Cutting off the low bits would make these sums 7e-4 too small.
TEST_P(Tf32, RoundingHasNoBias) {
  constexpr Index kTerms = 512;
  const auto positive = [](const Sizes&, float x) { return 1 + std::abs(x); };
  expect_matches(
      reduced(*GetParam()), concat("matmul m=16 n=16 k=", kTerms),
      [&](Data& data) {
        data.change(kA, positive);
        data.change(kB, positive);
      },
      [](const Data& data) {
        double exact = 0;
        for (Index k = 0; k < kTerms; ++k)
          exact += double{data.get(kA, {3, k})} * data.get(kB, {k, 5});
        EXPECT_NEAR(data.get(kOutput, {3, 5}) / exact, 1, 1e-4);
      });
}

TEST_P(Tf32, EveryPairOfExtremeValuesGivesWhatFp32Does) {
  // Among them are values with no low part, with one that rounding would make negative, and a NaN
  // whose payload is all in the bits that are dropped.
  std::vector<float> values = {
      0,    1,       0x1.01fp0F, 0x1.ffffp-2F, 0x1p-100F,
      0.3F, FLT_MAX, INFINITY,   NAN,          std::bit_cast<float>(0x7f800001)};
  for (const float value : std::vector(values)) values.push_back(-value);
  const Index count = std::ssize(values);
  const auto inspect = [&](const Data& data) {
    for (Index i = 0; i < count * count; ++i) {
      const float a = values[i / count], b = values[i % count], exact = a * b;
      const float product = data.get(kOutput, {i / count, i % count});
      if (std::isfinite(exact)) {
        EXPECT_NEAR(product, exact, 1e-3 * std::abs(exact)) << a << " * " << b;
      } else {
        EXPECT_TRUE(std::isnan(exact) ? std::isnan(product) : product == exact)
            << a << " * " << b << " = " << product;
      }
    }
  };
  for (const char* layout : {"nt", "tn"}) {
    const Problem problem =
        parse_problem(concat("matmul m=", count, " n=", count, " k=4 layout=", layout));
    for (const Way& way : reduced(*GetParam()).ways(problem)) {
      SCOPED_TRACE(way.name);
      Data data(problem, 0);
      data.change(kA, [&](const Sizes& at, float) { return at[1] == 1 ? values[at[0]] : 0; });
      data.change(kB, [&](const Sizes& at, float) { return at[0] == 1 ? values[at[1]] : 0; });
      way.run(data.buffers());
      inspect(data);
    }
  }
}

}  // namespace
}  // namespace tw::test
