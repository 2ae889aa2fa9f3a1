#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "core/os.h"

namespace tw::os {
namespace {

// The number after the word `label`, or the file's first word if there is no label.
std::optional<double> read_number(const std::filesystem::path& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) continue;
  double number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

std::filesystem::path own_cgroup() {
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::/")) return line.substr(4);
  }
  return {};
}

}  // namespace

void* map_pages(size_t bytes) noexcept {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

void unmap_pages(void* start, size_t bytes) noexcept { munmap(start, bytes); }

double available_memory() {
  const auto page = static_cast<double>(sysconf(_SC_PAGESIZE));
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * page;
  if (const auto kib = read_number("/proc/meminfo", "MemAvailable:")) bytes = *kib * 1024;

  const std::filesystem::path root = "/sys/fs/cgroup";
  bytes = std::min(bytes, read_number(root / "memory/memory.limit_in_bytes").value_or(bytes));
  for (auto group = own_cgroup();; group = group.parent_path()) {
    if (const auto limit = read_number(root / group / "memory.max")) {
      // File pages count against the limit too, but give way.
      bytes =
          std::min(bytes, *limit - read_number(root / group / "memory.stat", "anon").value_or(0));
    }
    if (group.empty()) break;
  }

  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const double mapped = read_number("/proc/self/statm").value_or(0) * page;
    bytes = std::min(bytes, static_cast<double>(limit.rlim_cur) - mapped);
  }
  return std::max(bytes, 0.0);
}

}  // namespace tw::os
