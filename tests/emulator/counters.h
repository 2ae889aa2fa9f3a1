// What the kernel report needs of a launch: how well it uses global memory and LDS.
#pragma once

#include <cstdint>
#include <string>

namespace emulator {

extern bool counting;

void count_global_load(std::uint64_t address, unsigned bytes);
void count_shared(unsigned offset, unsigned bytes, bool writes);
// When a wave reaches a barrier or its end.
void count_wave(unsigned first_thread, unsigned lanes);

// The counts since the last call, as members of a JSON object.
std::string take_counts();

}  // namespace emulator
