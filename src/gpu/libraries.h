// Finds a GPU runtime's shared library.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::gpu {

// The path of a library that the process has loaded, whose name is `name` or adds a version to it.
// Empty if there is none.
std::string loaded_library(std::string_view name);

// What to pass to dlopen, in order: copies in the active Python environment, and then the system's.
std::vector<std::string> installed_libraries(std::string_view name);

}  // namespace tw::gpu
