// tilewave ui: who may ask, and where each request goes.
#include <fmt/format.h>

#include "child.h"
#include "core/error.h"
#include "core/files.h"
#include "embedded.h"
#include "terminal.h"
#include "ui/http.h"
#include "ui/tabs.h"
#include "ui/tuning_job.h"

namespace tw::cli {
namespace {

// Takes as long for any wrong guess, so that timing tells nothing.
bool starts_with_secret(std::string_view text, std::string_view secret) {
  if (text.size() < secret.size()) return false;
  unsigned differences = 0;
  for (size_t i = 0; i < secret.size(); ++i) differences |= text[i] ^ secret[i];
  return differences == 0;
}

Value parse_body(const Request& request) {
  if (!lower(request.header("content-type")).starts_with("application/json")) {
    throw Refusal(415, "the body must be application/json");
  }
  // Copying a value recurses, and finding a member walks through all the others.
  constexpr int kDeepest = 4, kMostParts = 1000;
  int parts = 0;
  const auto within_limits = [&](int depth, Value::parse_event_t /*event*/, const Value& /*part*/) {
    if (depth > kDeepest || ++parts > kMostParts) throw invalid("the body has too many parts");
    return true;
  };
  Value body = Value::parse(request.body, within_limits, false);
  if (!body.is_object()) throw invalid("the body is not a JSON object");
  return body;
}

Response file_named(const std::string& name) {
  const std::map<std::string, const char*> types = {{".html", "text/html"},
                                                    {".css", "text/css"},
                                                    {".js", "text/javascript"},
                                                    {".svg", "image/svg+xml"}};
  const auto found = embedded_files().find(concat("ui/page/", name));
  if (found == embedded_files().end()) throw Refusal(404, "there is no such file");
  return {200, types.at(name.substr(name.rfind('.'))), concat(found->second)};
}

class Page {
 public:
  Page(const Options& options, int port) : options_(options), port_(port) {}

  std::string url() const { return concat("http://127.0.0.1:", port_, root_); }

  // Any site can make a browser send requests here, under its own name or under ours.
  void admit(const Request& request) const {
    const std::string host = lower(request.header("host")), suffix = concat(":", port_);
    if (host != "127.0.0.1" + suffix && host != "localhost" + suffix) {
      throw Refusal(403, "the Host is not this machine's loopback address and port");
    }
    if (request.headers.contains("origin") && lower(request.header("origin")) != "http://" + host) {
      throw Refusal(403, "the request comes from another site");
    }
    if (!starts_with_secret(request.path, root_)) {
      throw Refusal(403, "open the whole address that tilewave ui printed");
    }
  }

  Response answer(const Request& request) {
    const std::string name = request.path.substr(root_.size());
    const bool is_call = name.starts_with("api/");
    if (request.method != (is_call ? "POST" : "GET")) throw Refusal(405, "it takes another method");
    if (!is_call) return file_named(name.empty() ? "index.html" : name);
    return {200, "application/json", json_line(call(name.substr(4), parse_body(request)))};
  }

 private:
  Value call(const std::string& name, const Value& request) {
    if (name == "settings") return settings_tab(request, options_);
    if (name == "solvers") return solver_support(request, options_);
    if (name == "variables") return variables_tab(request, options_);
    if (name == "database") return database_tab(request, options_);
    if (name == "database/clear") return clear_database(request, options_);
    if (name == "doctor") return doctor_tab(request, options_);
    if (name == "tuning/start") return tuning_.start(request, options_);
    if (name == "tuning/progress") return tuning_.progress(request);
    if (name == "tuning/cancel") return tuning_.cancel();
    throw Refusal(404, "there is no such call");
  }

  const Options& options_;
  int port_;
  // In the path, the token reaches the page's own files and calls, and no cookie is needed.
  std::string root_ = concat("/", unique_word(), unique_word(), "/");
  TuningJob tuning_;
};

}  // namespace

Status ui(const Options& options) {
  catch_interrupts();
  const os::Socket listener = os::Socket::listen(options.port);
  Page page(options, listener.port());
  fmt::print("{}", options.json ? json_line({{"url", page.url()}}) : page.url() + "\n");
  complain("open that address in a browser on this machine; Ctrl-C stops it");
  serve(listener, {[&](const Request& request) { page.admit(request); },
                   [&](const Request& request) { return page.answer(request); }});
  return Status::kOk;
}

}  // namespace tw::cli
