#include "backends.h"

#include "core/text.h"
#include "cpu/instruction_sets.h"
#include "select/solver_list.h"

namespace tw::cpu::emulated_avx512_bf16 {
extern const Kernels kKernels;
}

namespace tw::test {
namespace {

Backend on_cpu(const cpu::Kernels& kernels) {
  const auto ways = [&kernels](const Problem& problem) {
    std::vector<Way> found;
    for (const Solver& solver : solver_list()) {
      if (solver.op != op(problem)) continue;
      // An odd count of threads cuts the work unevenly.
      const Offer offer = solver.offer(problem, {&kernels, cpu::Threads(3)});
      for (const Configuration& configuration : offer.configurations) {
        configuration.prepare();
        found.push_back({concat(solver.name, " ", configuration.name), configuration.run});
      }
    }
    return found;
  };
  return {kernels.name, ways};
}

}  // namespace

std::vector<Backend> backends() {
  std::vector<Backend> all;
  for (const auto& [kernels, available] : cpu::instruction_sets()) {
    if (available) all.push_back(on_cpu(*kernels));
  }
#ifdef __x86_64__
  if (all.size() > 1) all.push_back(on_cpu(cpu::emulated_avx512_bf16::kKernels));
#endif
  return all;
}

}  // namespace tw::test
