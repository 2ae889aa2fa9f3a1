#include "trials.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/error.h"
#include "reference/check.h"
#include "select/report.h"
#include "select/testbed.h"

namespace tw::test {

std::span<const char* const> every_operation() {
  static constexpr const char* kLines[] = {
      "conv input=1x8x9x9 weight=8x8x3x3 bias",
      "conv input=2x8x9x9 weight=8x1x3x3 groups=8 direction=weight_gradient",
      "matmul m=9 n=11 k=1500",
      "attention q=1x9x2x16 causal",
      "attention q=1x9x2x16 direction=backward",
      "merge_attention outs=2x1x3x2x16",
      "append_kv kv=2x3x2x16 pages=6x4 pages_each=3",
      "quantize shape=4x64 scale block=1x32",
      "dequantize dtype=e4m3 shape=4x64 scale block=1x32",
      "swiglu m=5 k=16 h=24",
      "scaled_index_add shape=5x24 count=3",
      "index_select shape=5x24 count=3",
      "sparsify24 rows=8 columns=32 values positions dense",
      "sparse_linear m=8 n=16 k=32",
  };
  return kLines;
}

Trial::Trial(const char* line, Choices settings)
    : problem_(parse_problem(line)), settings_(std::move(settings)), data_(problem_, 0) {
  run_forward_pass(problem_, data_.buffers());
}

void Trial::plan_and_run() const {
  Context context;
  for (const auto& [name, value] : settings_) context.set(name, value);
  const Plan plan(problem_, context);
  report(plan.selection());
  std::vector<std::byte> workspace(plan.workspace());
  plan.run(data_.buffers(), {workspace.data()});
}

void Trial::check() {
  reference::Comparison comparison;
  reference::compare(problem_, data_.buffers(), 2e4, comparison);
  const std::string fault = describe_fault(data_.outputs_exactly_written(), comparison.error(),
                                           reference::error_bound(problem_, "winograd", "f32"));
  if (!fault.empty()) throw std::logic_error(fault);
  data_.poison_outputs();
}

int for_each_failure(const std::function<bool(int)>& attempt) {
  constexpr int kGoOn = 0, kThrew = 1, kWasLast = 2, kMostSeconds = 120;
  for (int n = 0;; ++n) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(kMostSeconds);  // A lock that was left held would otherwise hang the test.
      try {
        _exit(attempt(n) ? kGoOn : kWasLast);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        _exit(kThrew);
      }
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (status == kGoOn) continue;
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == kWasLast)
        << "at step " << n << ", with status " << status;
    return n;
  }
}

}  // namespace tw::test
