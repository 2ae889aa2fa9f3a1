// A wheel holds the GPU code once, or it would pass PyPI's 100 MB. Its library lends the code to
// its command. Both come from one build, so this is no part of the C API.
#pragma once

#include "gpu/code_objects.h"

namespace tw::gpu {

// False if there is no memory for the list.
using LendCode = bool(std::span<const CodeObject>* objects) noexcept;

}  // namespace tw::gpu
