#include "core/log.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <functional>
#include <string>
#include <system_error>

#include "core/os.h"
#include "core/text.h"

namespace tw {
namespace {

void print(std::string_view level, std::string_view message) {
  std::fputs(concat("tilewave: ", level, ": ", message, "\n").c_str(), stderr);
}

// One short write in append mode, so that lines from several processes do not mix.
bool append_line(const std::string& path, std::string_view line) {
  // Opened anew, a redirected standard error would be written at two positions.
  if (path == "/dev/stderr") return std::fputs(concat(line, "\n").c_str(), stderr) >= 0;
  os::File file = os::open_file(path, "ab");
  if (!file) return false;
  const bool written = std::fputs(concat(line, "\n").c_str(), file.get()) >= 0;
  return std::fclose(file.release()) == 0 && written;
}

}  // namespace

// A hash set without locks, which a fork could leave held.
bool is_new(std::string_view text) {
  constexpr size_t kSlots = size_t{1} << 18, kProbes = 64;
  static std::atomic<size_t> seen[kSlots];
  const size_t hash = std::hash<std::string_view>()(text) | 1;
  for (size_t probe = 0; probe < kProbes; ++probe) {
    size_t occupant = 0;
    if (seen[(hash / 2 + probe) % kSlots].compare_exchange_strong(occupant, hash)) return true;
    if (occupant == hash) return false;
  }
  return true;
}

void log_info(const Settings& settings, std::string_view message) {
  if (settings.log_level >= LogLevel::kInfo) print("info", message);
}

void warn_once(const Settings& settings, std::string_view message, std::string_view topic) {
  if (settings.log_level >= LogLevel::kWarning && is_new(topic.empty() ? message : topic)) {
    print("warning", message);
  }
}

void log_problem(const Settings& settings, std::string_view line) {
  const std::string& path = settings.log_problems;
  if (path.empty() || !is_new(concat(path, "\n", line)) || append_line(path, line)) return;
  const std::string cause = std::generic_category().message(errno);
  warn_once(settings, concat("log_problems: cannot write to ", quote(path), ": ", cause));
}

}  // namespace tw
