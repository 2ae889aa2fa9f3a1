#include "gpu/runtime.h"

#include "core/error.h"
#include "core/os.h"

namespace tw::gpu {

void* Runtime::symbol(const char* name) const {
  if (void* found = os::find_symbol(library_, name)) return found;
  throw unsupported("it is too old, and lacks ", name);
}

void Runtime::fail(const char* function, int status) const {
  constexpr int kOutOfMemory = 2;  // In both runtimes.
  const char* message = take_error(status);
  throw Error(
      status == kOutOfMemory ? Fault::kOutOfMemory : Fault::kDevice,
      concat(function, " failed: ", message ? message : "unknown error", " (", status, ")"));
}

}  // namespace tw::gpu
