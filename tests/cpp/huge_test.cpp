// Huge problems, whole, on the CPU and on a real GPU. They need about 11 GiB, so only
// `./dev test --full` runs them.
#include <gtest/gtest.h>

#include "gpu/discovery.h"
#include "huge_problems.h"
#include "reference/check.h"
#include "reference/trial_data.h"
#include "select/plan.h"

namespace tw::test {
namespace {

class Huge : public testing::TestWithParam<const char*> {};

void expect_match_within_the_workspace_limit(const char* device, const char* line) {
  Context context;
  context.set("device", device);
  const Problem problem = parse_problem(line);
  const Plan plan(problem, context);
  EXPECT_LE(plan.configuration().workspace, context.settings().max_workspace);

  const reference::TrialData data(problem, 0);
  std::vector<std::byte> workspace(plan.workspace());
  plan.run(data.buffers(), {workspace.data()});
  EXPECT_TRUE(data.outputs_exactly_written());
  reference::Comparison comparison;
  reference::compare(problem, data.buffers(), 2e7, comparison);
  EXPECT_LE(comparison.error(),
            reference::error_bound(problem, plan.selection().winner()->solver->family,
                                   plan.configuration().precision));
}

TEST_P(Huge, MatchesOnTheCpu) { expect_match_within_the_workspace_limit("cpu", GetParam()); }

TEST(HugeDepthwise, MatchesInFp32OnTheCpu) {
  expect_match_within_the_workspace_limit(
      "cpu", "conv input=1x512x9x22x40 weight=512x1x5x5x5 pad=2 groups=512");
}

TEST_P(Huge, MatchesOnTheGpu) {
  const auto& devices = gpu::discover().devices;
  if (devices.empty() || reference::TrialData::bytes_needed(parse_problem(GetParam())) >
                             0.8 * volume(devices[0]->properties().memory_bytes)) {
    GTEST_SKIP() << "needs a GPU with room for it";
  }
  expect_match_within_the_workspace_limit("gpu:0", GetParam());
}

INSTANTIATE_TEST_SUITE_P(Whole, Huge, testing::ValuesIn(kHugeProblems));

}  // namespace
}  // namespace tw::test
