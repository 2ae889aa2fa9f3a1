#include "checks.h"
#include "core/text.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Indexing);

constexpr const char* kOperations[] = {
    "scaled_index_add",
    "scaled_index_add scaling alpha=-0.5",
    "scaled_index_add direction=backward alpha=3",
    "scaled_index_add direction=backward scaling source scaling_gradient alpha=0.25",
    "index_select",
    "index_select direction=backward"};

// A trial's indices are drawn at random, so they repeat.
TEST_P(Indexing, EveryOperationMatches) {
  for (const char* operation : kOperations) {
    for (const char* type : kFloatTypes) {
      for (const char* sizes :
           {"shape=9x5x72 count=13", "shape=40x19 count=7 index=i32", "shape=3x2x304 count=40"}) {
        expect_matches(GetParam(), concat(operation, " dtype=", type, " ", sizes));
      }
    }
  }
}

TEST_P(Indexing, EmptyAndWideTensorsMatch) {
  for (const char* operation : kOperations) {
    for (const char* sizes : {"shape=4x8 count=0", "shape=4x0x8 count=3", "shape=4x0 count=3",
                              "shape=2x8200 count=3"}) {
      expect_matches(GetParam(), concat(operation, " ", sizes));
    }
  }
}

TEST_P(Indexing, ManyRepeatsAreRoundedOnce) {
  expect_matches(GetParam(), "scaled_index_add dtype=bf16 shape=2x32 count=1500");
  expect_matches(GetParam(), "index_select dtype=f16 shape=2x32 count=1500 direction=backward");
}

TEST_P(Indexing, AnyStridesAndTypeOfScalingMatch) {
  expect_matches(GetParam(),
                 "scaled_index_add dtype=f16 shape=6x3x24 count=5 scaling scaling_dtype=f32"
                 " input_strides=1x6x20 source_strides=0x-24x1 index_strides=2 scaling_strides=-1");
  expect_matches(
      GetParam(),
      "scaled_index_add dtype=bf16 shape=6x3x64 count=5 direction=backward scaling source"
      " scaling_gradient scaling_dtype=f32 output_gradient_strides=0x0x0");
}

TEST_P(Indexing, MoreIndicesThanAreSortedAtOnceMatch) {
  if (GetParam().is_gpu) GTEST_SKIP() << "it is sized for the CPU's buffers";
  expect_matches(GetParam(), "index_select shape=50x2 count=270000 direction=backward");
}

TEST_P(Indexing, OnAGpuAnIndexOutOfRangeTouchesNothing) {
  if (!GetParam().is_gpu) GTEST_SKIP() << "those in host memory are refused";
  const auto spoil = [](Data& data) {
    std::byte* index = data.buffers()[IndexingProblem::kIndex];
    for (const Index bad : {Index{-1}, Index{6}, Index{1} << 32, INT64_MIN}) {
      write_integer(DType::kI64, index += 8, bad);
    }
  };
  for (const char* operation : kOperations)
    expect_matches(GetParam(), concat(operation, " shape=6x2x16 count=8"), spoil);
}

}  // namespace
}  // namespace tw::test
