// Runs GPU kernels on small problems before their first use, since compilers and drivers have
// faults, and remembers what it finds.
#pragma once

#include <string>
#include <vector>

#include "gpu/kernel_names.h"
#include "select/selection.h"

namespace tw {

// What is known of the kernels on a selection's GPU, with this driver and this build.
class Verdicts {
 public:
  Verdicts(const Selection& selection, const Settings& settings);

  // Why the configuration is set aside; empty if it is not.
  std::string fault(const Configuration& configuration) const;
  gpu::KernelNames unchecked(const Configuration& configuration) const;

 private:
  gpu::KernelNames passed_;
  std::vector<tuning::Verdict> failures_;
};

// Checks these kernels of the selection's winner. If that fails, later Verdicts set it aside.
bool passes_self_check(const gpu::KernelNames& kernels, const Selection& selection,
                       const Settings& settings);

}  // namespace tw
