#include <cmath>

#include "checks.h"
#include "core/text.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Sparse);

TEST_P(Sparse, EveryAlgorithmMatches) {
  for (const std::string_view algorithm : SparsifyProblem::kAlgorithms) {
    std::string results = " values positions dense";
    if (algorithm == "unpack") results = "";
    if (algorithm != "unpack" && !algorithm.ends_with("notranspose"))
      results += " values_t positions_t";
    for (const char* sizes : {"dtype=f32 rows=7 columns=37", "dtype=f16 rows=72 columns=136",
                              "dtype=bf16 rows=133 columns=3"}) {
      expect_matches(GetParam(), concat("sparsify24 algorithm=", algorithm, " ", sizes, results));
    }
  }
}

TEST_P(Sparse, TiesInfinitiesAndNanAreRankedAlike) {
  const auto coarse = [](const Sizes&, float x) {
    return x > 1.5F ? NAN : std::abs(x) > 1.2F ? x * INFINITY : std::round(x);
  };
  for (const char* algorithm :
       {"largest_values_greedy", "largest_abs_values_greedy", "causal1122"}) {
    expect_matches(
        GetParam(),
        concat("sparsify24 rows=22 columns=30 input_strides=1x22 values positions algorithm=",
               algorithm),
        [&](Data& data) { data.change(SparsifyProblem::kInput, coarse); });
  }
}

TEST_P(Sparse, ProductsMatch) {
  for (const char* type : kFloatTypes) {
    for (const char* sizes :
         {"m=1 n=5 k=3", "m=37 n=21 k=75 bias", "m=136 n=130 k=96 bias", "m=8 n=24 k=1096",
          "m=24 n=40 k=200 input_strides=1x24 output_strides=1x24 bias", "m=5 n=7 k=0 bias",
          "m=9 n=6 k=64 input_strides=-130x2 bias bias_strides=3"}) {
      expect_matches(GetParam(), concat("sparse_linear dtype=", type, " ", sizes));
    }
  }
  expect_matches(GetParam(), "sparse_linear dtype=f16 m=520 n=530 k=16");
}

TEST_P(Sparse, EachOfTheSixPatternsMatches) {
  for (const Index pattern : {0x4, 0x8, 0xc, 0x9, 0xd, 0xe}) {
    const auto everywhere = [&](Data& data) {
      std::byte* positions = data.buffers()[SparseLinearProblem::kPositions];
      for (Index word = 0; word < Index{4} * 32; ++word)
        write_integer(DType::kI32, positions + 4 * word, pattern * 0x11111111);
    };
    for (const char* type : kFloatTypes) {
      expect_matches(GetParam(), concat("sparse_linear m=16 n=32 k=128 dtype=", type), everywhere);
    }
  }
}

}  // namespace
}  // namespace tw::test
