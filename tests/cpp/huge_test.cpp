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
  run_forward_pass(problem, data.buffers());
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

// These read what other workgroups or the host wrote, so the emulator cannot sample them.
INSTANTIATE_TEST_SUITE_P(
    TrainingAndServing, Huge,
    testing::Values(
        "attention dtype=f16 q=65536x16x1x8 direction=backward",
        "attention dtype=f16 q=1x16x65536x8 causal direction=backward",
        "attention dtype=f16 q=3x20x1x16 k_strides=2147483649x16x0x1 direction=backward",
        "attention dtype=f16 q=262144x1x8 sequences=65536 causal",
        "attention dtype=f16 q=1x2x1x16 kv=3x20x1x16 pages_each=3 k_strides=2147483649x16x0x1"));

}  // namespace
}  // namespace tw::test
