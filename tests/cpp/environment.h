#pragma once

#include <cstdlib>
#include <string>

#include "core/os.h"

namespace tw::test {

// To Tilewave, an empty variable is one that is not set.
inline void set_variable(const std::string& name, const std::string& value) {
#ifdef _WIN32
  _wputenv(Path(name + "=" + value).c_str());
#else
  setenv(name.c_str(), value.c_str(), 1);
#endif
}

}  // namespace tw::test
