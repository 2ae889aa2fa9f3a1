#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <cmath>
#include <thread>

#include "checks.h"
#include "core/text.h"
#include "select/plan.h"

namespace tw::test {
namespace {

constexpr const char* kThreadedProblems[] = {
    "matmul m=150 n=300 k=700 bias",
    "matmul m=3 n=3000 k=900 layout=nt",
    "conv input=2x70x20x20 weight=50x70x3x3 pad=1",
    "conv input=2x70x40x40 weight=50x70x3x3 pad=1 bias direction=weight_gradient",
    "conv input=2x40x40x40 weight=50x40x3x3 stride=2 direction=data_gradient",
    "conv input=2x40x40x40 weight=50x40x3x3 stride=2 direction=weight_gradient",
    "conv input=2x72x40x40 weight=72x1x5x5 pad=2 groups=72 bias layout=nhwc",
    "conv input=2x72x40x40 weight=72x1x5x5 pad=2 groups=72 direction=weight_gradient",
    "conv input=2x72x40x40 weight=72x1x3x3 stride=2 groups=72 direction=data_gradient",
    "conv input=2x72x40x40 weight=72x8x3x3 groups=9 layout=nhwc direction=weight_gradient",
    "conv input=440x1x2 weight=1004x1x1 bias direction=weight_gradient output_strides=3012x1x1004",
    "conv input=2x40x20x20 weight=40x192x2x2 stride=2 transposed bias",
    "conv input=1x20x9000 weight=20x20x100",
    "conv input=1x70x20x20 weight=40x70x3x3 pad=14 dilation=14",
    "conv input=2x48x28x28 weight=48x8x3x3 pad=1 groups=6 layout=nhwc",
    "attention q=1x1x32x128 kv=1x300x8x128",
    "attention q=1x300x2x32 kv=1x400x1x32 causal lse",
    "attention q=1x700x2x32 window=90:9 sink_tokens=3 dropout_p=0.1",
    "attention q=1x1x8x64 kv=1x3000x2x64 sink_logits",
};

Plan plan_on(const char* line, Index threads, const cpu::HostPool& pool = {}) {
  Context context;
  context.set("device", "cpu");
  context.set("threads", concat(threads));
  context.set_host_pool(pool);
  return {parse_problem(line), context};
}

std::vector<std::byte> result_bits(const Plan& plan) {
  const Data data(plan.problem(), 0);
  std::vector<std::byte> workspace(plan.workspace());
  plan.run(data.buffers(), {workspace.data()});
  std::vector<std::byte> bits;
  for (size_t slot = 0; slot < kMaxOperands; ++slot) {
    const auto bytes = data.storage(slot);
    if (operands(plan.problem())[slot].is_output)
      bits.insert(bits.end(), bytes.begin(), bytes.end());
  }
  return bits;
}

TEST(Threads, TheBitsDoNotDependOnTheirNumber) {
  for (const char* line : kThreadedProblems) {
    const auto expected = result_bits(plan_on(line, 1));
    for (const Index threads : {2, 3, 8}) {
      const Plan plan = plan_on(line, threads);
      EXPECT_GT(plan.configuration().threads, 1) << line;
      EXPECT_TRUE(result_bits(plan) == expected) << line << " on " << threads;
    }
  }
}

TEST(Threads, AnInfiniteWeightMeetsAllThePaddingOnAnyNumber) {
  for (const Index threads : {1, 2, 3, 8}) {
    Context context;
    context.set("device", "cpu");
    context.set("solver", "implicit_gemm");
    context.set("threads", concat(threads));
    const Plan plan(parse_problem("conv input=1x70x20x20 weight=40x70x3x3 pad=14 dilation=14"),
                    context);
    Data data(plan.problem(), 0);
    data.set(ConvProblem::kWeight, {0, 0, 0, 0}, INFINITY);
    std::vector<std::byte> workspace(plan.workspace());
    plan.run(data.buffers(), {workspace.data()});
    for (Index y = 0; y < 20; ++y) {
      for (Index x = 0; x < 20; ++x) {
        EXPECT_EQ(std::isnan(data.get(ConvProblem::kOutput, {0, 0, y, x})), y < 14 || x < 14);
        EXPECT_TRUE(std::isfinite(data.get(ConvProblem::kOutput, {0, 1, y, x})));
      }
    }
  }
}

TEST(Threads, EachTaskRunsOnce) {
  const cpu::Threads threads(5);
  threads.prepare();
  for (const Index tasks : {0, 1, 4, 5, 1000, 12345}) {
    std::vector<std::atomic<int>> runs(tasks);
    threads.parallel_for(tasks, [&](Index task, std::byte*) { ++runs[task]; });
    EXPECT_EQ(std::ranges::count_if(runs, [](const auto& n) { return n == 1; }), tasks);
  }
}

TEST(Threads, SeveralMayRunOnePlanAtOnce) {
  for (const char* line : kThreadedProblems) {
    const Plan plan = plan_on(line, 3);
    const auto expected = result_bits(plan);
    std::atomic<int> right = 0;
    std::vector<std::thread> callers(4);
    for (std::thread& caller : callers) {
      caller = std::thread([&] {
        for (int call = 0; call < 3; ++call) right += result_bits(plan) == expected ? 1 : 0;
      });
    }
    for (std::thread& caller : callers) caller.join();
    EXPECT_EQ(right, 12) << line;
  }
}

// Runs the work on the calling thread, and counts its uses.
cpu::HostPool counting_pool(int& uses) {
  const auto run = [](void* pool, int threads, void (*work)(void*), void* argument) {
    ++*static_cast<int*>(pool);
    for (int i = 0; i < threads; ++i) work(argument);
  };
  return cpu::HostPool::in_this_process(run, &uses, 4);
}

TEST(Threads, TheHostsPoolRunsTheWork) {
  int uses = 0;
  const char* line = kThreadedProblems[0];
  EXPECT_TRUE(result_bits(plan_on(line, 0, counting_pool(uses))) == result_bits(plan_on(line, 1)));
  EXPECT_EQ(uses, 1);
}

#ifndef _WIN32
TEST(Threads, AForkedChildRunsOldAndNewPlansWithoutTheParentsThreads) {
  int uses = 0;
  const char* line = kThreadedProblems[0];
  const Plan own = plan_on(line, 3), hosted = plan_on(line, 0, counting_pool(uses));
  const auto expected = result_bits(own);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool right = result_bits(own) == expected && result_bits(hosted) == expected &&
                       result_bits(plan_on(line, 4)) == expected;
    _exit(right && uses == 0 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}
#endif

}  // namespace
}  // namespace tw::test
