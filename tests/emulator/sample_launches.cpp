// Runs a sample of each launch's workgroups for the problems in its arguments, on the general
// solvers, so that the emulator counts their accesses. The results are of no use.
#include <cstdio>
#include <vector>

#include "control.h"
#include "gpu/discovery.h"
#include "select/plan.h"

namespace tw {
namespace {

void launch(const char* line) {
  Context context;
  context.set("device", "gpu:0");
  context.set("self_check", "off");
  context.set("deterministic", "on");
  context.set("solver", "implicit_gemm");
  const Plan plan(parse_problem(line), context, 0);
  const gpu::Device& device = gpu::usable_device(0);
  const Operands all = operands(plan.problem());
  std::vector<gpu::Memory> tensors;
  Buffers buffers{};
  for (size_t slot = 0; slot < all.size(); ++slot) {
    if (const Tensor* tensor = all[slot].tensor) {
      buffers[slot] = tensors.emplace_back(device, tensor->span() * size_of(tensor->dtype)).data();
    }
  }
  const gpu::Memory workspace(device, plan.workspace());
  plan.run(buffers, {workspace.data(), nullptr});
}

}  // namespace
}  // namespace tw

int main(int count, char** arguments) try {
  emulator_run_workgroups(Workgroups::kSample);
  for (int i = 1; i < count; ++i) tw::launch(arguments[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
