// The faults of a bad compiler or driver, as EMULATED_GPU_FAULT asks for them.
#pragma once

#include <functional>
#include <string>

namespace emulator {

// Both return the launch's fault, or an empty string.
std::string with_injected_fault(const std::string& kernel,
                                const std::function<std::string()>& launch);

}  // namespace emulator
