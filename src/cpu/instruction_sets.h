// The instruction sets in this build, and which of them this processor runs.
#pragma once

#include <span>
#include <string>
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

// As in "AMD EPYC (25/17)". The family and model tell apart processors that a cloud names alike.
const std::string& model_name();

}  // namespace tw::cpu
