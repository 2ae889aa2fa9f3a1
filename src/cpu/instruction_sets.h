// The instruction sets in this build, and which of them this processor runs.
#pragma once

#include <span>
#include <string_view>

#include "cpu/kernels.h"

namespace tw::cpu {

struct InstructionSet {
  const Kernels* kernels;
  bool available;
};

// From the slowest to the fastest.
std::span<const InstructionSet> instruction_sets();

// "auto" gives the fastest. Throws an Error that lists the choices if this processor lacks `name`.
const Kernels& find_kernels(std::string_view name);

}  // namespace tw::cpu
