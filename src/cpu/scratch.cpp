#include "cpu/scratch.h"

#include <cstdint>

#include "core/os.h"
#include "core/thread_slot.h"
#include "cpu/kernels.h"

namespace tw::cpu {
namespace {

// On huge pages the buffer is physically contiguous, so a panel maps evenly onto the L2 cache.
constexpr Index kHugePage = Index{2} << 20;
constexpr Index kMappedBytes = kScratchBytes + kHugePage;

}  // namespace

std::byte* thread_scratch() noexcept {
  static const ThreadSlot mapping([](void* start) { os::unmap_pages(start, kMappedBytes); });
  void* start = mapping.get([] { return os::map_pages(kMappedBytes); });
  return static_cast<std::byte*>(start) + -reinterpret_cast<std::uintptr_t>(start) % kHugePage;
}

}  // namespace tw::cpu
