#pragma once

namespace tw {

// The bytes that this process can still use, within the machine's, its cgroup's and its own limits.
double available_memory();

}  // namespace tw
