// Fails each of a call's allocations in turn.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>
#include <utility>

#include "trials.h"

namespace {

thread_local long allocations_before_failure = -1;

}  // namespace

#ifndef __SANITIZE_THREAD__
void* operator new(size_t bytes) {
  void* block = allocations_before_failure-- == 0 ? nullptr : std::malloc(bytes + (bytes == 0));
  if (!block) throw std::bad_alloc();
  return block;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace tw::test {
namespace {

// The call must fail for lack of memory, or else be right. So must the next be.
bool survives_failing(long allocation, Trial& trial) {
  bool finished = false;
  allocations_before_failure = allocation;
  try {
    trial.plan_and_run();
    finished = true;
  } catch (const std::bad_alloc&) {
    finished = false;
  }
  const bool was_reached = std::exchange(allocations_before_failure, -1) < 0;
  if (finished) trial.check();
  trial.plan_and_run();
  trial.check();
  return was_reached;
}

TEST(Allocations, EachFailsInTurnInEveryOperation) {
  for (const char* line : every_operation()) {
    SCOPED_TRACE(line);
    Trial trial(line, {{"device", "cpu"}});
    EXPECT_GT(for_each_failure([&](int n) { return survives_failing(n, trial); }), 10);
  }
}

TEST(Allocations, EachFailsInTurnWhileThreadsStart) {
  Trial trial("matmul m=200 n=200 k=200", {{"device", "cpu"}, {"threads", "3"}});
  EXPECT_GT(for_each_failure([&](int n) { return survives_failing(n, trial); }), 10);
}

TEST(Allocations, EachFailsInTurnInASearchAndLosesNoRecord) {
  const char* earlier = "matmul m=3 n=40 k=8";
  Trial(earlier, {{"device", "cpu"}, {"find_mode", "hybrid"}}).plan_and_run();
  Trial trial("matmul m=8 n=9 k=2",
              {{"device", "cpu"}, {"find_mode", "normal"}, {"tune_seconds", "0.002"}});
  EXPECT_GT(for_each_failure([&](int n) { return survives_failing(n, trial); }), 10);
  EXPECT_EQ(select_solver(parse_problem(earlier), Context()).basis, Basis::kRecord);
}

}  // namespace
}  // namespace tw::test
