// What threads share. ThreadSanitizer finds the races; without it, only the results are checked.
#include <gtest/gtest.h>

#include <future>

#include "core/config_file.h"
#include "core/text.h"
#include "trials.h"

namespace tw::test {
namespace {

constexpr int kCallers = 4;

void on_each_caller(const std::function<void(int)>& work) {
  std::vector<std::future<void>> callers(kCallers);
  for (int i = 0; i < kCallers; ++i) callers[i] = std::async(std::launch::async, work, i);
  for (std::future<void>& caller : callers) EXPECT_NO_THROW(caller.get());
}

TEST(Races, EveryOperationIsPlannedAndRunWhileTheConfigFileChanges) {
  const std::string log = concat(ConfigFile::path().string(), ".log");
  on_each_caller([&](int caller) {
    for (const char* line : every_operation()) {
      write_atomically(ConfigFile::path(), concat("threads = ", caller + 1, "\nturbo = true\n"));
      Trial trial(line, {{"device", "cpu"}, {"log_problems", log}});
      trial.plan_and_run();
      trial.check();
    }
  });
  EXPECT_FALSE(os::remove_file(ConfigFile::path()));
}

TEST(Races, CallersShareAContextAPlanAndThePool) {
  Context context;
  context.set("device", "cpu");
  context.set("threads", "3");
  const Problem problem = parse_problem("conv input=1x32x40x40 weight=32x32x3x3");
  const Plan shared(problem, context);
  ASSERT_GT(shared.configuration().threads, 1);
  on_each_caller([&](int caller) {
    const reference::TrialData data(problem, caller);
    std::vector<std::byte> workspace(shared.workspace());
    for (int call = 0; call < 20; ++call) {
      shared.run(data.buffers(), {workspace.data()});
      Plan(problem, context).run(data.buffers(), {workspace.data()});
    }
    EXPECT_TRUE(data.outputs_exactly_written());
  });
}

TEST(Races, SearchesAndCleaningShareTheDatabaseAndLoseNoRecord) {
  Context context;
  context.set("db_path", concat(context.settings().db_path, "/shared"));
  const tuning::Database database = user_database(context.settings());
  constexpr int kEach = 6;
  on_each_caller([&](int caller) {
    for (int i = 0; i < kEach; ++i) {
      const Choices settings = {
          {"device", "cpu"}, {"find_mode", "hybrid"}, {"db_path", context.settings().db_path}};
      Trial(concat("matmul n=16 k=16 m=", 1 + caller * kEach + i).c_str(), settings).plan_and_run();
      database.rewrite([](tuning::Contents& all) { all.verdicts.clear(); });
    }
  });
  EXPECT_EQ(database.everything().records.size(), kCallers * kEach);
}

}  // namespace
}  // namespace tw::test
