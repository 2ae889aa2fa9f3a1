// What the files that call Windows share.
#pragma once

#include <windows.h>

#include <string>
#include <string_view>

namespace tw::os {

// Whatever is not Unicode becomes U+FFFD.
std::wstring wide(std::string_view text);
std::string narrow(std::wstring_view text);

class Handle {
 public:
  explicit Handle(HANDLE handle) : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  ~Handle() {
    if (handle_) CloseHandle(handle_);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  explicit operator bool() const { return handle_ != nullptr; }
  HANDLE get() const { return handle_; }

 private:
  HANDLE handle_;
};

}  // namespace tw::os
