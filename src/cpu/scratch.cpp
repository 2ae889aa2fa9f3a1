#include "cpu/scratch.h"

#include <sys/mman.h>

#include <cstdint>

#include "cpu/kernels.h"

namespace tw::cpu {
namespace {

// On huge pages the buffer is physically contiguous, so a panel maps evenly onto the L2 cache.
constexpr Index kHugePage = Index{2} << 20;
constexpr Index kMappedBytes = kScratchBytes + kHugePage;

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (start_ != MAP_FAILED) munmap(start_, kMappedBytes);
    start_ = MAP_FAILED;
  }

  std::byte* aligned() {
    if (start_ == MAP_FAILED) {
      start_ =
          mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start_ == MAP_FAILED) return nullptr;
      madvise(start_, kMappedBytes, MADV_HUGEPAGE);
    }
    return static_cast<std::byte*>(start_) + -reinterpret_cast<std::uintptr_t>(start_) % kHugePage;
  }

 private:
  void* start_ = MAP_FAILED;
};

}  // namespace

std::byte* thread_scratch() noexcept {
  thread_local Mapping mapping;
  return mapping.aligned();
}

}  // namespace tw::cpu
