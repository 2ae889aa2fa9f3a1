#include "ui/http.h"

#include <future>
#include <list>

#include "child.h"
#include "commands.h"
#include "core/error.h"
#include "core/stopwatch.h"
#include "value.h"

namespace tw::cli {
namespace {

constexpr size_t kMostConnections = 64;
constexpr int kPollMilliseconds = 50;
constexpr double kReadingSeconds = 10, kLingeringSeconds = 1;

// False at the stream's end, or once the clock shows `seconds`.
bool read_more(const os::Socket& socket, std::string& onto, const Stopwatch& clock,
               double seconds) {
  while (clock.seconds() < seconds && interruption() == 0) {
    if (socket.is_readable(kPollMilliseconds)) return socket.receive(onto);
  }
  return false;
}

Request parse_head(std::string_view head) {
  const std::vector<std::string_view> lines = split(head, '\n');
  const std::vector<std::string_view> first = words(lines[0]);
  if (first.size() != 3 || !first[2].starts_with("HTTP/1.")) throw Refusal(400, "this is not HTTP");
  Request request{concat(first[0]), concat(first[1].substr(0, first[1].find('?'))), {}, {}};
  for (size_t i = 1; i < lines.size(); ++i) {
    const size_t colon = lines[i].find(':');
    if (colon == std::string_view::npos) throw Refusal(400, "a header has no colon");
    std::string& value = request.headers[lower(lines[i].substr(0, colon))];
    value += concat(value.empty() ? "" : ", ", trim(lines[i].substr(colon + 1)));
  }
  return request;
}

size_t body_length(const Request& request) {
  if (request.headers.contains("transfer-encoding")) {
    throw Refusal(411, "a request needs a Content-Length");
  }
  const std::string given = request.header("content-length");
  if (given.find_first_not_of("0123456789") != std::string::npos) {
    throw Refusal(400, "Content-Length is not a number");
  }
  constexpr size_t kMostDigits = 9;
  const size_t length = given.size() > kMostDigits ? SIZE_MAX : std::stoul("0" + given);
  if (length <= kLongestBody) return length;
  throw Refusal(413,
                concat("the request is larger than the limit of ", format_bytes(kLongestBody)));
}

Request read_request(const os::Socket& socket, const Site& site) {
  const Stopwatch clock;
  std::string bytes;
  const auto need_more = [&] {
    if (!read_more(socket, bytes, clock, kReadingSeconds)) throw Refusal(408, "it was cut short");
  };
  constexpr std::string_view kBlankLine = "\r\n\r\n";
  while (bytes.find(kBlankLine) == std::string::npos && bytes.size() <= kLongestHead) need_more();
  const size_t end = bytes.find(kBlankLine);
  if (end > kLongestHead) {
    throw Refusal(431, concat("the headers are longer than ", format_bytes(kLongestHead)));
  }
  Request request = parse_head(std::string_view(bytes).substr(0, end));
  site.admit(request);
  const size_t length = body_length(request);
  bytes.erase(0, end + kBlankLine.size());
  while (bytes.size() < length) need_more();
  request.body = bytes.substr(0, length);
  return request;
}

Response response_to(const os::Socket& socket, const Site& site) {
  const auto failure = [](int status, const std::string& reason) {
    return Response{status, "application/json", json_line({{"error", reason}})};
  };
  try {
    return site.answer(read_request(socket, site));
  } catch (const Refusal& refusal) {
    return failure(refusal.status, refusal.reason);
  } catch (const Error& error) {
    return failure(error.fault() == Fault::kInvalid ? 400 : 500, error.what());
  } catch (const std::exception& error) {
    return failure(500, error.what());
  }
}

void converse(const os::Socket& socket, const Site& site) {
  const Response response = response_to(socket, site);
  socket.finish_with(concat(
      "HTTP/1.1 ", response.status, response.status == 200 ? " OK" : " Refused",
      "\r\nContent-Type: ", response.type,
      "; charset=utf-8\r\nContent-Length: ", response.body.size(),
      "\r\nContent-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
      "connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; "
      "frame-ancestors 'none'\r\nX-Content-Type-Options: nosniff\r\n"
      "Referrer-Policy: same-origin\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
      response.body));
  // Closing with bytes unread would reset the connection, and the peer might lose the answer.
  const Stopwatch clock;
  for (std::string unread; read_more(socket, unread, clock, kLingeringSeconds);) unread.clear();
}

}  // namespace

std::string Request::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

void serve(const os::Socket& listener, const Site& site) {
  std::list<std::future<void>> conversations;
  while (interruption() == 0) {
    conversations.remove_if([](const std::future<void>& each) {
      return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (conversations.size() == kMostConnections) {
      conversations.front().wait_for(std::chrono::milliseconds(kPollMilliseconds));
    } else if (listener.is_readable(kPollMilliseconds)) {
      if (auto accepted = listener.accept()) {
        conversations.push_back(
            std::async(std::launch::async,
                       [&site, socket = std::move(*accepted)] { converse(socket, site); }));
      }
    }
  }
}

}  // namespace tw::cli
