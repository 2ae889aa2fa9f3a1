// TCP on the loopback interface.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tw::os {

class Socket {
 public:
  // Port 0 takes any that is free. Throws an Error if it cannot.
  static Socket listen(int port);

  Socket(Socket&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  int port() const;
  bool is_readable(int milliseconds) const;
  std::optional<Socket> accept() const;
  bool receive(std::string& onto) const;  // False at the stream's end.
  // Sends the last bytes of the stream, and gives up on a peer that does not read them.
  void finish_with(std::string_view bytes) const;

 private:
  explicit Socket(std::intptr_t handle) : handle_(handle) {}

  std::intptr_t handle_;
};

}  // namespace tw::os
