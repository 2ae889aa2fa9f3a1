// Finds a GPU runtime's shared library by its stem, such as amdhip64, in any version.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::gpu {

// The path of a copy that the process has loaded. Empty if there is none.
std::string loaded_library(std::string_view stem);

// What to try to open, in order: the Python environment's copies, ROCM_PATH's, and the system's.
std::vector<std::string> installed_libraries(std::string_view stem);

}  // namespace tw::gpu
