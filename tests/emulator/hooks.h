// What a kernel's host twin calls in the emulator.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace emulator {

extern unsigned current_thread, current_workgroup;

// Each checks an access, and ends the launch if it is faulty.
void access_global(std::uint64_t address, unsigned bytes, bool writes);
void access_shared(const void* address, unsigned bytes, bool writes);
void* declare_shared(const void* key, size_t bytes);

void barrier();

// Every lane of the wave must reach these together.
std::uint32_t shuffle(std::uint32_t word, unsigned lane);
bool any_lane(bool condition);
unsigned uniform(unsigned value);

enum class Instruction {
  kRdna3Wmma,
  kRdna4Wmma,
  kMfma16Bit,
  kMfma32Bit,
  kMfmaXf32,
  kMmaSync,
  kMmaSyncTf32,
  kRdna4WmmaFp8,
  kMfmaFp8,
  kMmaSyncFp8,
  kSwmmac,  // For these two, `a` is expanded first. Its places are then those of `b`.
  kSmfmac
};
// d += a b. Each array holds the lane's elements in the order of its registers.
void multiply(Instruction instruction, const float* a, const float* b, float* d);

}  // namespace emulator
#pragma GCC visibility pop
