// Fails each of a call's requests to the GPU's runtime in turn.
#include <gtest/gtest.h>

#include <algorithm>

#include "core/error.h"
#include "core/files.h"
#include "emulator/control.h"
#include "trials.h"

namespace tw::test {
namespace {

constexpr int kFailure = 1;

// The call must report the failure, or else be right. So must the next be.
bool survives_failing(int request, Trial& trial) {
  emulator_take_calls();
  emulator_fail("", kFailure, request, 1);
  bool finished = false;
  try {
    trial.plan_and_run();
    finished = true;
  } catch (const Error& error) {
    if (error.fault() == Fault::kInvalid) throw;
  }
  emulator_fail("", 0, 0, 0);
  const bool was_reached = std::ranges::count(std::string(emulator_take_calls()), '\n') > request;
  finished ? trial.check() : trial.poison();  // Work that was already queued may have run.
  trial.plan_and_run();
  trial.check();
  return was_reached;
}

class Runtime : public testing::Test {
  void SetUp() override {
    if (os::variable("EMULATED_GPU").empty()) GTEST_SKIP() << "needs ./dev gpu";
  }
};

TEST_F(Runtime, EachRequestFailsInTurnFromDiscoveryToTheSelfCheck) {
  const auto attempt = [](int n) {
    const Path folder = Path(os::variable("TILEWAVE_DB_PATH")) / unique_word();
    Trial trial("matmul m=9 n=11 k=20",
                {{"device", "gpu:0"}, {"db_path", folder.string()}, {"log_level", "quiet"}});
    return survives_failing(n, trial);
  };
  EXPECT_GT(for_each_failure(attempt), 10);
}

TEST_F(Runtime, EachRequestFailsInTurnInEveryOperation) {
  for (const char* line : every_operation()) {
    SCOPED_TRACE(line);
    Trial trial(line, {{"device", "gpu:0"}, {"self_check", "off"}});
    EXPECT_GT(for_each_failure([&](int n) { return survives_failing(n, trial); }), 10);
  }
}

}  // namespace
}  // namespace tw::test
