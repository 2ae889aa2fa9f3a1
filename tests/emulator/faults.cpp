#include "faults.h"

#ifdef _WIN32
#include <shlwapi.h>
#else
#include <fnmatch.h>
#endif

#include <cstdlib>
#include <cstring>
#include <vector>

#include "memory.h"

namespace emulator {
namespace {

bool matches(const std::string& name, const char* pattern) {
#ifdef _WIN32
  return PathMatchSpecA(name.c_str(), pattern) != 0;
#else
  return fnmatch(pattern, name.c_str(), 0) == 0;
#endif
}

// Negates the value at the end of every seventh word that the launch changes.
std::string with_wrong_values(const std::function<std::string()>& launch) {
  const auto memory = allocations();
  std::vector<std::vector<unsigned char>> before;
  before.reserve(memory.size());
  for (const auto& block : memory) before.emplace_back(block.begin(), block.end());
  std::string fault = launch();
  for (size_t i = 0; i < memory.size(); ++i) {
    for (size_t at = 0; at + 4 <= memory[i].size(); at += size_t{7} * 4) {
      if (std::memcmp(&memory[i][at + 2], &before[i][at + 2], 2) != 0) memory[i][at + 3] ^= 0x80;
    }
  }
  return fault;
}

}  // namespace

std::string with_injected_fault(const std::string& kernel,
                                const std::function<std::string()>& launch) {
  const char* given = std::getenv("EMULATED_GPU_FAULT");
  const char* colon = given ? std::strchr(given, ':') : nullptr;
  if (!colon || !matches(kernel, colon + 1)) return launch();
  const std::string how(given, colon);
  if (how == "wrong") return with_wrong_values(launch);
  return how == "idle" ? "" : "an injected crash";
}

}  // namespace emulator
