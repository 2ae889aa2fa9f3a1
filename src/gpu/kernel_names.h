// Finds out which kernels a configuration uses, by rehearsing it.
#pragma once

#include <functional>
#include <set>
#include <string>

namespace tw::gpu {

using KernelNames = std::set<std::string>;

// The kernels that `work` would load or launch. It does neither.
KernelNames kernels_named_by(const std::function<void()>& work);

// In a rehearsal, takes the kernel's name and returns true.
bool rehearses(const std::string& kernel);

}  // namespace tw::gpu
