// The one exception type. The C API turns it into a status and a message.
#pragma once

#include <stdexcept>
#include <string>

#include "core/text.h"

namespace tw {

enum class Fault {
  kInvalid,      // The input is wrong.
  kUnsupported,  // The input makes sense, but this build cannot serve it.
  kOutOfMemory,
  kDevice,  // The GPU or its runtime failed.
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Parts>
Error invalid(const Parts&... parts) {
  return {Fault::kInvalid, concat(parts...)};
}

template <class... Parts>
Error unsupported(const Parts&... parts) {
  return {Fault::kUnsupported, concat(parts...)};
}

}  // namespace tw
