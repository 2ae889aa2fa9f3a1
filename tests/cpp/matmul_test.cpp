#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Matmul);
using enum MatmulProblem::Slot;

TEST_P(Matmul, RandomProblemsMatch) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(1, unit);
    for (int i = 0; i < (GetParam().is_gpu ? 25 : 80); ++i)
      expect_matches(GetParam(), random.matmul());
  }
}

TEST_P(Matmul, SizesBesideEveryBlockEdgeMatch) {
  for (const char* sizes : {"m=1027 n=17 k=33", "m=17 n=1025 k=33", "m=97 n=129 k=513",
                            "m=128 n=40 k=1025", "m=129 n=130 k=31", "m=256 n=256 k=64"}) {
    for (const char* dtype : kFloatTypes) {
      for (const char* layout : {"nn", "nt"}) {
        expect_matches(GetParam(),
                       concat("matmul bias dtype=", dtype, " layout=", layout, " ", sizes));
      }
    }
  }
}

TEST_P(Matmul, FewRowsMatch) {
  for (const Index m : {1, 2, 3, 4, 5, 6, 7, 16, 17}) {
    for (const char* layout : {"nn", "nt"}) {
      expect_matches(GetParam(), concat("matmul dtype=", kFloatTypes[m % 3], " m=", m,
                                        " n=77 k=531 bias layout=", layout));
    }
  }
}

TEST_P(Matmul, LongSumsKeepTheirAccuracy) {
  expect_matches(GetParam(), "matmul m=4 n=16 k=70001 layout=nt");
  if (!GetParam().is_gpu) expect_matches(GetParam(), "matmul m=4 n=16 k=70001 layout=nn");
}

TEST_P(Matmul, AnEmptySumGivesTheBias) {
  expect_matches(GetParam(), "matmul m=9 n=20 k=0 bias");
  expect_matches(GetParam(), "matmul dtype=bf16 m=3 n=70 k=0 layout=nt");
}

TEST_P(Matmul, NanReachesItsRowAndColumnOnly) {
  for (const char* dtype : kFloatTypes) {
    expect_matches(
        GetParam(), concat("matmul m=4 n=35 k=19 layout=nt dtype=", dtype),
        [](Data& data) {
          data.set(kA, {1, 18}, NAN);
          data.set(kB, {0, 34}, NAN);
        },
        [](const Data& data) {
          EXPECT_TRUE(std::isnan(data.get(kOutput, {1, 0})));
          EXPECT_TRUE(std::isnan(data.get(kOutput, {3, 34})));
          EXPECT_TRUE(std::isfinite(data.get(kOutput, {2, 33})));
        });
  }
}

}  // namespace
}  // namespace tw::test
