#include "memory.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "counters.h"
#include "hooks.h"
#include "workgroup.h"

namespace emulator {
namespace {

using Address = std::uint64_t;

// Never destroyed, since the product may free memory as the process exits.
std::map<Address, Address>& allocation_ends() {
  static auto& ends = *new std::map<Address, Address>;
  return ends;
}

struct Range {
  Address start = 0, end = 0;
  bool holds(Address address, size_t bytes) const {
    return address >= start && address < end && bytes <= end - address;
  }
};

Range recent[2];  // Most loops alternate between two tensors.
Address zeros, ones;

// LDS. Barriers cut time into phases. Two threads that touch one word in the same phase, one of
// them writing, have a race, whichever order the emulator happened to run them in.
struct WordHistory {
  unsigned written = 0, read = 0;  // The latest such phases.
  unsigned writer = 0, reader = 0;
};

constexpr unsigned kSeveral = ~0U;
constexpr size_t kArenaBytes = size_t{1} << 20, kGapBytes = 4096;
alignas(128) char arena[kArenaBytes];
WordHistory history[kArenaBytes / 4];
unsigned phase, first_phase;

struct Declaration {
  const void* key;
  char* start;
  size_t bytes;
};
std::vector<Declaration> declarations;
size_t shared_left;

}  // namespace

void add_allocation(const void* start, size_t bytes) {
  allocation_ends()[reinterpret_cast<Address>(start)] = reinterpret_cast<Address>(start) + bytes;
}

bool remove_allocation(const void* start) {
  recent[0] = recent[1] = {};
  return allocation_ends().erase(reinterpret_cast<Address>(start)) == 1;
}

bool is_allocated(const void* start, size_t bytes) {
  const auto address = reinterpret_cast<Address>(start);
  if (recent[0].holds(address, bytes) || recent[1].holds(address, bytes)) return true;
  auto after = allocation_ends().upper_bound(address);
  if (after == allocation_ends().begin()) return false;
  --after;
  recent[1] = recent[0];
  recent[0] = {after->first, after->second};
  return recent[0].holds(address, bytes);
}

size_t allocation_count() { return allocation_ends().size(); }

std::vector<std::span<unsigned char>> allocations() {
  std::vector<std::span<unsigned char>> all;
  for (const auto& [start, end] : allocation_ends()) {
    all.emplace_back(reinterpret_cast<unsigned char*>(start), end - start);  // NOLINT(*-int-to-ptr)
  }
  return all;
}

void set_constants(const void* zero_words, const void* one_words) {
  zeros = reinterpret_cast<Address>(zero_words);
  ones = reinterpret_cast<Address>(one_words);
}

void access_global(Address address, unsigned bytes, bool writes) {
  if (!writes && (address == zeros || (address - ones < 48 && address % 16 == 0))) return;
  if (!is_allocated(reinterpret_cast<const void*>(address), bytes)) {  // NOLINT(*-no-int-to-ptr)
    fault(writes ? "out-of-bounds global store" : "out-of-bounds global load");
  }
  if ((address & (bytes - 1)) != 0) fault("misaligned global access");
  if (counting && !writes) count_global_load(address, bytes);
}

void reset_shared(size_t limit) {
  first_phase = ++phase;
  declarations.clear();
  shared_left = limit;
}

void pass_barrier() { ++phase; }

void* declare_shared(const void* key, size_t bytes) {
  char* next = arena + kGapBytes;
  for (const Declaration& declared : declarations) {
    if (declared.key == key) return declared.start;
    next = declared.start + (declared.bytes / kGapBytes + 2) * kGapBytes;
  }
  if (bytes > shared_left) fault("more LDS than the device has");
  shared_left -= bytes;
  declarations.push_back({key, next, bytes});
  return next;
}

void access_shared(const void* address, unsigned bytes, bool writes) {
  const auto* start = static_cast<const char*>(address);
  const bool inside = std::ranges::any_of(declarations, [&](const Declaration& declared) {
    return start >= declared.start && start + bytes <= declared.start + declared.bytes;
  });
  if (!inside) fault("out-of-bounds LDS access");
  const auto offset = static_cast<unsigned>(start - arena);
  const unsigned thread = current_thread;
  for (unsigned word = offset / 4; word < (offset + bytes) / 4; ++word) {
    WordHistory& h = history[word];
    if ((h.written == phase && h.writer != thread) ||
        (writes && h.read == phase && h.reader != thread)) {
      fault("missing barrier: two threads use one word of LDS, and one writes it");
    }
    if (writes) {
      h.written = phase;
      h.writer = thread;
    } else {
      if (h.written < first_phase) fault("read of unwritten LDS");
      h.reader = h.read == phase && h.reader != thread ? kSeveral : thread;
      h.read = phase;
    }
  }
  if (counting) count_shared(offset, bytes, writes);
}

}  // namespace emulator
