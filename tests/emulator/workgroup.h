// Runs one workgroup. Each thread is a fibre, and each wave runs as far as it can before the next.
#pragma once

#include <string>

namespace emulator {

constexpr unsigned kMostThreads = 1024, kMostLanes = 64;

struct Workgroup {
  void (*kernel)(const void*);
  const void* arguments;
  unsigned index, threads, wave_lanes;
  size_t shared_limit;
};

// Returns the first fault, or nothing.
std::string run_workgroup(const Workgroup& workgroup);

// Ends the launch. From a fibre it does not return.
void fault(const std::string& message);

// Waits for the wave's other lanes; then `operation` runs once, on what each of them passed.
void across_wave(void (*operation)(void* const* operands, unsigned lanes), void* operands);

}  // namespace emulator
