#include "cpu/instruction_sets.h"

#include <vector>

#include "core/error.h"
#include "core/os.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tw::cpu {

// Each is defined by one build of kernels/entry_points.cpp.
// clang-format off
namespace baseline { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace avx512_bf16 { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
// clang-format on

namespace {

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets = {{&baseline::kKernels, true}};
#ifdef __x86_64__
  // The builtins also check that the operating system saves the wide registers.
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool has_avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  sets.push_back({&avx2::kKernels, has_avx2});
  sets.push_back({&avx512::kKernels, has_avx512});
  sets.push_back({&avx512_bf16::kKernels, has_avx512 && __builtin_cpu_supports("avx512bf16")});
#elif defined(__aarch64__)
  sets.push_back({&neon::kKernels, true});
#endif
  return sets;
}

}  // namespace

std::span<const InstructionSet> instruction_sets() {
  // Never destroyed: another thread may still be planning while the process exits.
  static const auto& sets = *new std::vector<InstructionSet>(detect());
  return sets;
}

const Kernels& find_kernels(std::string_view name) {
  const Kernels* found = nullptr;
  std::vector<std::string_view> choices = {"auto"};
  for (const auto& [kernels, available] : instruction_sets()) {
    if (!available) continue;
    if (name == "auto" || name == kernels->name) found = kernels;
    choices.emplace_back(kernels->name);
  }
  if (found) return *found;
  throw invalid("cpu_isa: ", quote(name), " is not one that this processor runs; choose from ",
                join(choices, ", "));
}

const std::string& model_name() {
  static const auto& name = *new std::string(os::processor_name());
  return name;
}

}  // namespace tw::cpu
