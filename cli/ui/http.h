// As much of HTTP/1.1 as one page needs: a request for each connection, of a limited size.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "os/socket.h"

namespace tw::cli {

constexpr size_t kLongestHead = size_t{32} << 10, kLongestBody = size_t{4} << 20;

struct Request {
  std::string method, path;
  std::map<std::string, std::string> headers;  // By their names in lower case.
  std::string body;

  std::string header(const std::string& name) const;  // Empty if it is absent.
};

struct Response {
  int status = 200;
  std::string type, body;
};

// Thrown to answer a request with this status.
struct Refusal : std::exception {
  Refusal(int code, std::string why) : status(code), reason(std::move(why)) {}
  int status;
  std::string reason;
};

struct Site {
  std::function<void(const Request&)> admit;  // Before the body is read.
  std::function<Response(const Request&)> answer;
};

// Answers each connection on a thread of its own, until there is an interruption().
void serve(const os::Socket& listener, const Site& site);

}  // namespace tw::cli
