// The two systems' sockets differ in little but names, so one file serves both.
#include "os/socket.h"

#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#endif

#include <array>
#include <system_error>

#include "core/error.h"

namespace tw::os {
namespace {

constexpr int kSendingSeconds = 5;

#ifdef _WIN32
using Native = SOCKET;
constexpr int kSendFlags = 0, kSending = SD_SEND, kOwnPort = SO_EXCLUSIVEADDRUSE;
constexpr DWORD kSendingTime = 1000 * kSendingSeconds;

Native open_socket() {
  WSADATA unused{};
  WSAStartup(MAKEWORD(2, 2), &unused);
  return socket(AF_INET, SOCK_STREAM, 0);
}
Native accept_from(Native listener) { return ::accept(listener, nullptr, nullptr); }
int poll(pollfd* sockets, ULONG count, int milliseconds) {
  return WSAPoll(sockets, count, milliseconds);
}
void close(Native socket) { closesocket(socket); }
int last_error() { return WSAGetLastError(); }
#else
using Native = int;
constexpr int kSendFlags = MSG_NOSIGNAL, kSending = SHUT_WR, kOwnPort = SO_REUSEADDR;
constexpr timeval kSendingTime = {kSendingSeconds, 0};

Native open_socket() { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }
Native accept_from(Native listener) { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC); }
int last_error() { return errno; }
#endif

Native native(std::intptr_t handle) { return static_cast<Native>(handle); }

void set_option(std::intptr_t handle, int option, const auto& value) {
  setsockopt(native(handle), SOL_SOCKET, option, reinterpret_cast<const char*>(&value),
             sizeof value);
}

}  // namespace

Socket Socket::listen(int port) {
  Socket made(static_cast<std::intptr_t>(open_socket()));
  set_option(made.handle_, kOwnPort, 1);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(static_cast<std::uint16_t>(port));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  if (bind(native(made.handle_), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(native(made.handle_), SOMAXCONN) != 0) {
    const std::string cause = std::system_category().message(last_error());
    throw unsupported("cannot listen on port ", port, ": ", cause);
  }
  return made;
}

Socket::~Socket() {
  if (handle_ != -1) close(native(handle_));
}

int Socket::port() const {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  getsockname(native(handle_), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

bool Socket::is_readable(int milliseconds) const {
  pollfd watched{native(handle_), POLLIN, 0};
  return poll(&watched, 1, milliseconds) > 0;
}

std::optional<Socket> Socket::accept() const {
  Socket accepted(static_cast<std::intptr_t>(accept_from(native(handle_))));
  if (accepted.handle_ == -1) return std::nullopt;
  set_option(accepted.handle_, SO_SNDTIMEO, kSendingTime);
  return accepted;
}

bool Socket::receive(std::string& onto) const {
  std::array<char, 16384> block{};
  const auto count = recv(native(handle_), block.data(), block.size(), 0);
  if (count > 0) onto.append(block.data(), count);
  return count > 0;
}

void Socket::finish_with(std::string_view bytes) const {
  while (!bytes.empty()) {
    const auto size = static_cast<int>(bytes.size());
    // NOLINTNEXTLINE(*-stringview-data-usage): it is given the size.
    const auto sent = send(native(handle_), bytes.data(), size, kSendFlags);
    if (sent <= 0) break;
    bytes.remove_prefix(sent);
  }
  shutdown(native(handle_), kSending);
}

}  // namespace tw::os
