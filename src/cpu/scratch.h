#pragma once

#include <cstddef>

namespace tw::cpu {

// This thread's kScratchBytes of working memory: mapped at first use, and kept until the thread
// ends. Null if the system has no memory to give.
std::byte* thread_scratch() noexcept;

}  // namespace tw::cpu
