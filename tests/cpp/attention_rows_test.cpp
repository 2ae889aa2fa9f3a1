// The two operations that work a row at a time: merging results, and appending to a cache.
#include <cmath>

#include "checks.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(Merge);
TW_ON_EVERY_BACKEND(Append);

TEST_P(Merge, RandomProblemsMatch) {
  RandomProblems random(7);
  for (int i = 0; i < 20; ++i) {
    expect_matches(GetParam(), random.merge(Direction::kForward));
    expect_matches(GetParam(), random.merge(Direction::kBackward));
  }
}

TEST_P(Merge, PartsThatSawNoKeyAreLeftOut) {
  // Token 0 has no part left, and each other token lacks one.
  const auto empty_some = [](Data& data) {
    const auto is_empty = [](Index part, Index token) { return token == 0 || token % 3 == part; };
    data.change(MergeProblem::kLses,
                [&](const Sizes& at, float x) { return is_empty(at[0], at[2]) ? -INFINITY : x; });
    data.change(MergeProblem::kOutputs,
                [&](const Sizes& at, float x) { return is_empty(at[0], at[1]) ? NAN : x; });
  };
  const auto no_nan = [](const Data& data) { EXPECT_TRUE(data.outputs_exactly_written()); };
  expect_matches(GetParam(), "merge_attention outs=3x9x2x20 lse", empty_some, no_nan);
  expect_matches(GetParam(), "merge_attention outs=3x9x2x20 lse_gradient direction=backward",
                 empty_some, no_nan);
  expect_matches(GetParam(), "merge_attention outs=0x9x2x20 lse");
}

TEST_P(Merge, LsesFarApartMatch) {
  expect_matches(GetParam(), "merge_attention outs=4x9x2x20", [](Data& data) {
    data.change(MergeProblem::kLses, [](const Sizes&, float x) { return 300 * x; });
  });
}

TEST_P(Append, RandomProblemsMatch) {
  RandomProblems random(8);
  for (int i = 0; i < 40; ++i) expect_matches(GetParam(), random.append());
}

}  // namespace
}  // namespace tw::test
