// Global memory is fetched in lines of 64 bytes, which a wave keeps until its next barrier.
// LDS has 32 banks of 4 bytes, and serves 128 bytes' worth of lanes at a time, or at most 32.
#include "counters.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "hooks.h"
#include "workgroup.h"

namespace emulator {

bool counting;

namespace {

struct SharedAccess {
  unsigned offset, bytes;
  bool writes;
};

struct Counts {
  std::uint64_t loaded = 0, loaded_in_chunks = 0, used = 0, fetched = 0, lds_cycles = 0,
                lds_conflicts = 0;
} counts;

std::map<std::uint64_t, std::uint64_t> used_bytes_of_line;
std::vector<SharedAccess> shared_accesses[kMostThreads];

// The cycles that these lanes' nth accesses take: the most different words in any one bank.
size_t bank_cycles(const std::vector<unsigned>& threads, size_t n) {
  std::set<unsigned> banks[32];
  for (const unsigned thread : threads) {
    if (n >= shared_accesses[thread].size()) continue;
    const SharedAccess& access = shared_accesses[thread][n];
    for (unsigned word = access.offset / 4; word < (access.offset + access.bytes + 3) / 4; ++word)
      banks[word % 32].insert(word);
  }
  return std::ranges::max_element(banks, {}, &std::set<unsigned>::size)->size();
}

void count_instruction(unsigned first_thread, unsigned lanes, size_t n) {
  const SharedAccess& access = shared_accesses[first_thread][n];
  const unsigned together = std::min(128 / access.bytes, 32U);
  for (unsigned first = first_thread; first < first_thread + lanes; first += together) {
    std::vector<unsigned> consecutive, crossed;
    for (unsigned i = 0; i < together; ++i) {
      consecutive.push_back(first + i);
      crossed.push_back((first + i) ^ (i < 4 ? 0 : 16));
    }
    size_t cycles = bank_cycles(consecutive, n);
    // AMD describes 16-byte reads on CDNA 3 as pairing lanes 0-3 with 20-23, and so on. The other
    // GPUs' order is not published, so the worse of the two counts.
    if (access.bytes == 16 && !access.writes) cycles = std::max(cycles, bank_cycles(crossed, n));
    counts.lds_cycles += cycles;
    counts.lds_conflicts += std::max<size_t>(cycles, 1) - 1;
  }
}

}  // namespace

void count_global_load(std::uint64_t address, unsigned bytes) {
  counts.loaded += bytes;
  if (bytes == 16) counts.loaded_in_chunks += bytes;
  used_bytes_of_line[address / 64] |= ((std::uint64_t{1} << bytes) - 1) << address % 64;
}

void count_shared(unsigned offset, unsigned bytes, bool writes) {
  shared_accesses[current_thread].push_back({offset, bytes, writes});
}

void count_wave(unsigned first_thread, unsigned lanes) {
  if (!counting) return;
  for (const auto& [line, used] : used_bytes_of_line) {
    counts.fetched += 64;
    counts.used += std::popcount(used);
  }
  used_bytes_of_line.clear();
  for (size_t n = 0; n < shared_accesses[first_thread].size(); ++n)
    count_instruction(first_thread, lanes, n);
  for (unsigned lane = 0; lane < lanes; ++lane) shared_accesses[first_thread + lane].clear();
}

std::string take_counts() {
  const Counts taken = std::exchange(counts, {});
  const auto member = [](const char* name, std::uint64_t value) {
    return std::string(",\"") + name + "\":" + std::to_string(value);
  };
  return member("loaded", taken.loaded) + member("loaded_in_chunks", taken.loaded_in_chunks) +
         member("used", taken.used) + member("fetched", taken.fetched) +
         member("lds_cycles", taken.lds_cycles) + member("lds_conflicts", taken.lds_conflicts);
}

}  // namespace emulator
