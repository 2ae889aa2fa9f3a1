// The emulated device's memory, and the checks on each access to it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace emulator {

void add_allocation(const void* start, size_t bytes);
bool remove_allocation(const void* start);
bool is_allocated(const void* start, size_t bytes);
size_t allocation_count();
std::vector<std::span<unsigned char>> allocations();

// The kernels' device variables, which they may only read.
void set_constants(const void* zero_words, const void* one_words);

// At the start of a workgroup, and at each of its barriers.
void reset_shared(size_t limit);
void pass_barrier();

}  // namespace emulator
