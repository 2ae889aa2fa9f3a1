#include <cmath>

#include "checks.h"
#include "core/text.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Swiglu);
using enum SwigluProblem::Slot;

constexpr const char* kForward = " b1 b2 b3 pre1 pre2";
constexpr const char* kBackward =
    " direction=backward input_gradient w1_gradient b1_gradient w2_gradient b2_gradient"
    " w3_gradient b3_gradient";

TEST_P(Swiglu, BothPassesMatch) {
  for (const char* type : kFloatTypes) {
    for (const char* sizes : {"m=1 k=40 h=72 n=9", "m=5 k=13 h=17 n=21", "m=72 k=64 h=136 n=24"}) {
      for (const char* pass : {"", kForward, kBackward}) {
        expect_matches(GetParam(), concat("swiglu dtype=", type, " ", sizes, pass));
      }
    }
  }
}

TEST_P(Swiglu, LongSumsAndWideLayersMatch) {
  expect_matches(GetParam(), concat("swiglu dtype=f16 m=8 k=1096 h=24 n=8", kForward));
  expect_matches(GetParam(), concat("swiglu m=3 k=8 h=1100 n=8", kForward));
  expect_matches(GetParam(), concat("swiglu dtype=bf16 m=1099 k=8 h=16 n=8", kBackward));
  expect_matches(GetParam(), concat("swiglu dtype=f16 m=8 k=128 h=16 n=1096", kBackward));
}

TEST_P(Swiglu, EachBiasAndGradientMayStandAlone) {
  for (const char* one : {"b1", "b2", "direction=backward", "direction=backward b1_gradient",
                          "direction=backward w2_gradient", "direction=backward b3_gradient"}) {
    expect_matches(GetParam(), concat("swiglu m=9 k=16 h=70 n=12 ", one));
  }
}

TEST_P(Swiglu, AnyStridesMatch) {
  const char* strides =
      " m=8 k=16 h=24 n=8 input_strides=1x8 w1_strides=1x24 w2_strides=1x24 w3_strides=-50x2"
      " hidden_strides=1x9 pre1_strides=1x9 pre2_strides=1x9";
  expect_matches(GetParam(),
                 concat("swiglu dtype=f16 b1_strides=-2 b2_strides=0", strides, kForward));
  expect_matches(GetParam(), concat("swiglu pre1_gradient_strides=1x9 pre2_gradient_strides=1x9"
                                    " w1_gradient_strides=1x24 b1_gradient_strides=3",
                                    strides, kBackward));
}

TEST_P(Swiglu, EmptySumsGiveBiasesAndZeros) {
  for (const char* sizes :
       {"m=0 k=8 h=8 n=8", "m=4 k=0 h=8 n=8", "m=4 k=8 h=0 n=8", "m=4 k=8 h=8 n=0"}) {
    for (const char* pass : {kForward, kBackward})
      expect_matches(GetParam(), concat("swiglu ", sizes, pass));
  }
}

TEST_P(Swiglu, LargePreActivationsGiveNoNan) {
  const auto extreme = [](const Sizes& index, float) { return index[1] % 2 == 0 ? -1e4F : 200; };
  expect_matches(GetParam(), concat("swiglu m=4 k=8 h=16 n=8", kBackward),
                 [&](Data& data) { data.change(kPre1, extreme); });
}

TEST_P(Swiglu, ANanStaysInItsRow) {
  expect_matches(
      GetParam(), "swiglu m=4 k=8 h=16 n=8", [](Data& data) { data.set(kInput, {2, 3}, NAN); },
      [](const Data& data) {
        EXPECT_TRUE(std::isnan(data.get(kOutput, {2, 0})));
        EXPECT_FALSE(std::isnan(data.get(kOutput, {3, 0})));
      });
}

}  // namespace
}  // namespace tw::test
