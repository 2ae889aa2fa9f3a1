#pragma once

namespace tw::cli {

// The exit status. Where several apply, the highest wins.
enum class Status { kOk = 0, kFailed = 1, kBadInput = 2, kInterrupted = 130 };

}  // namespace tw::cli
