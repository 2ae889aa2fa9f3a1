#include <cmath>
#include <random>

#include "checks.h"
#include "core/text.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(ScaledMatmul);
using enum MatmulProblem::Slot;

void expect_product(const Backend& backend, const auto&... words) {
  expect_matches(backend, concat("matmul ", words...));
}

TEST_P(ScaledMatmul, EveryPairOfTypesMatches) {
  for (const char* a : {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1", "f16", "bf16", "f32"}) {
    for (const char* b : {"e4m3", "e5m2", "e4m3fnuz", "e2m1"}) {
      expect_product(GetParam(), "m=3 n=21 k=96 output=f32 bias scale_a block_b=0x1 dtype=", a,
                     " b=", b);
    }
  }
}

TEST_P(ScaledMatmul, EveryRecipeMatches) {
  for (const char* recipe : {
           "dtype=e4m3 scale_a scale_b",
           "dtype=e5m2 b=e4m3 block_a=1x0 block_b=0x1",
           "dtype=e4m3 block_a=1x128 block_b=128x128",
           "dtype=e4m3fnuz block_a=1x64 block_b=128x1 scale_a=e8m0",
           "dtype=e4m3 block_a=1x32 block_b=32x1 scale_a=e8m0 scale_b=e8m0",
           ("dtype=e2m1 block_a=1x16 block_b=16x16 scale_a=e4m3 scale_b=e4m3 tensor_scale_a "
            "tensor_scale_b"),
           "dtype=bf16 b=e4m3 block_b=128x128",
           "dtype=f16 b=e2m1 block_b=32x1 scale_b=e8m0",
       }) {
    for (const char* sizes : {"m=130 n=150 k=416 output=bf16", "m=2 n=37 k=1184 output=f16",
                              "m=20 n=9 k=288 output=f32"}) {
      expect_product(GetParam(), recipe, " bias ", sizes);
    }
  }
}

TEST_P(ScaledMatmul, RandomProblemsMatch) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const auto one_of = [&](std::vector<std::string> words) {
    return words[random() % words.size()];
  };
  const auto scales = [&](const char* suffix) {
    const auto side = [&] { return one_of({"0", "1", "3", "8", "24", "32", "64"}); };
    if (random() % 4 == 0) return std::string();
    return concat(" scale", suffix, one_of({"", "=e8m0", "=e4m3"}), " block", suffix, "=", side(),
                  "x", side(), one_of({"", concat(" tensor_scale", suffix)}));
  };
  for (int i = 0; i < (GetParam().is_gpu ? 40 : 120); ++i) {
    std::string line = concat("m=", 1 + random() % (i % 2 == 0 ? 5 : 70));
    line += concat(" n=", 1 + random() % 70);
    line += concat(" k=", random() % 3 == 0 ? random() % 150 : random() % 6 * 32);
    line += one_of({" dtype=e4m3", " dtype=e5m2fnuz", " dtype=e2m1", " dtype=bf16", " dtype=f32"});
    line += one_of({" b=e4m3", " b=e5m2", " b=e4m3fnuz", " b=e2m1"});
    line += one_of({" output=f32", " output=bf16", " output=e4m3 output_scale", " output=e5m2"});
    line += one_of({"", "", "", " layout=nn", " layout=tn", " layout=tt"});
    line += one_of({"", " bias", " bias=f16 amax", " amax batch=2"});
    line += scales("_a");
    line += scales("_b");
    expect_product(GetParam(), line);
    const std::string printed = text(parse_problem("matmul " + line));
    EXPECT_EQ(text(parse_problem(printed)), printed);
  }
}

TEST_P(ScaledMatmul, SizesBesideBlockEdgesAndOddStridesMatch) {
  const char* scales = " dtype=e4m3 output=f32 block_a=1x128 block_b=128x128";
  expect_product(GetParam(), "m=1030 n=5 k=528", scales);
  expect_product(GetParam(), "m=2 n=1030 k=48", scales);
  expect_product(GetParam(), "m=3 n=6 k=20000", scales);
  expect_product(GetParam(), "m=9 n=40 k=64 a_strides=-80x1 b_strides=3x200 output_strides=2x19",
                 scales);
  expect_product(GetParam(), "m=40 n=24 k=64 output_strides=1x48", scales);
}

TEST_P(ScaledMatmul, EmptyProblemsWriteTheBiasAndTheAmax) {
  expect_product(GetParam(), "dtype=e4m3 m=9 n=20 k=0 bias amax block_a=1x32 scale_b");
  expect_product(GetParam(), "dtype=e4m3 m=0 n=20 k=16 amax");
}

// With the identity on the other side, the output is each code's value.
TEST_P(ScaledMatmul, EveryFiniteCodeIsExactAndEveryOtherSpreads) {
  for (const std::string type : {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"}) {
    const NarrowFormat format = format_of(parse_dtype(type, "type"));
    for (const char* other : {"e4m3", "f16", "bf16"}) {
      const auto edit = [&](Data& data) {
        data.change(kA, [](const Sizes& at, float) { return at[0] == at[1] ? 1.0F : 0.0F; });
        for (unsigned code = 0; code < 256; ++code) {
          std::fill_n(data.buffers()[kB] + 16 * code, 16, std::byte{0});
          data.buffers()[kB][16 * code + code % 16] = std::byte(code);
        }
      };
      const auto inspect = [&](const Data& data) {
        for (unsigned code = 0; code < 256; ++code) {
          const float value = data.get(kOutput, {code % 16, code});
          const auto expected = format.widen<float>(code);
          if (std::isfinite(expected)) {
            EXPECT_EQ(value, expected) << code;
          } else {
            EXPECT_FALSE(std::isfinite(value)) << code;
            EXPECT_TRUE(std::isnan(data.get(kOutput, {(code + 1) % 16, code}))) << code;
          }
        }
      };
      const Problem problem = parse_problem(
          concat("matmul m=16 n=256 k=16 dtype=", other, " b=", type, " output=bf16"));
      for (const Way& way : GetParam().ways(problem)) {
        SCOPED_TRACE(concat(text(problem), ": ", way.name));
        Data data(problem, 0);
        edit(data);
        way.run(data.buffers());
        inspect(data);
      }
    }
  }
}

TEST_P(ScaledMatmul, ANanScaleReachesItsBlockOnly) {
  for (const char* block : {"1x32", "1x64"}) {
    expect_matches(
        GetParam(), concat("matmul dtype=e4m3 m=4 n=35 k=160 scale_a=e8m0 amax block_a=", block),
        [](Data& data) { data.set(kScaleA, {2, 1}, NAN); },
        [](const Data& data) {
          EXPECT_TRUE(std::isnan(data.get(kOutput, {2, 34})));
          EXPECT_TRUE(std::isfinite(data.get(kOutput, {3, 34})));
          EXPECT_TRUE(std::isnan(data.get(kAmax, {0})));
        });
  }
}

}  // namespace
}  // namespace tw::test
