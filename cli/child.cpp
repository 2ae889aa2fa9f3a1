#include "child.h"

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include "core/error.h"
#include "core/files.h"

namespace tw::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMostOutput = 256 << 20, kErrorsKept = 16 << 10;

std::atomic<int> caught_signal;

extern "C" void note_signal(int signal) { caught_signal = signal; }

std::uintmax_t length_of(const Path& file) {
  std::error_code missing;
  const std::uintmax_t length = fs::file_size(file, missing);
  return missing ? 0 : length;
}

std::string read_from(const Path& path, std::uintmax_t offset) {
  std::string bytes(std::max(length_of(path), offset) - offset, '\0');
  std::ifstream file(path.c_str(), std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

// A line that was cut might start in the middle of a secret, which could then not be recognised.
std::string last_lines(const Path& path) {
  const std::uintmax_t length = length_of(path);
  if (length <= kErrorsKept) return read_from(path, 0);
  const std::string tail = read_from(path, length - kErrorsKept);
  return tail.substr(std::min(tail.find('\n'), tail.size()));
}

}  // namespace

void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, note_signal);
}

int interruption() { return caught_signal; }

Scratch::Scratch() {
  std::error_code status;
  folder_ = fs::temp_directory_path(status) / concat("tilewave-", unique_word());
  if (!status) fs::create_directory(folder_, status);
  if (status) throw unsupported("cannot make a temporary folder: ", status.message());
  fs::permissions(folder_, fs::perms::owner_all, status);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

Path Scratch::write(const std::string& name, std::string_view bytes) const {
  Path path = *this / name;
  std::ofstream file(path.c_str(), std::ios::binary);
  if (!(file << bytes << std::flush)) throw unsupported("cannot write ", printable(path.string()));
  return path;
}

std::string Ending::describe() const {
  if (stopped) return "no answer in time";
  return exit.crash.empty() ? concat("exit status ", exit.status) : exit.crash;
}

Ending run_child(const os::Command& command, std::string_view input,
                 const std::function<void(std::string_view)>& consume,
                 const std::function<bool()>& should_stop) {
  const Scratch scratch;
  const Path output = scratch / "output", errors = scratch / "errors";
  const os::Process process(command, scratch.write("input", input), output, errors);
  std::uintmax_t taken = 0;
  for (;;) {
    const std::optional<os::Exit> exit = process.ended();
    const bool floods = length_of(output) + length_of(errors) > kMostOutput;
    if (floods) return {.exit = {1, "too much output"}};
    const std::string news = read_from(output, taken);
    std::vector<std::string_view> lines = split(news, '\n');
    taken += news.size() - lines.back().size();
    lines.pop_back();
    for (const std::string_view line : lines) consume(trim(line));

    if (exit || interruption() != 0 || should_stop()) {
      return {exit.value_or(os::Exit{}), !exit, std::string(trim(last_lines(errors)))};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

os::Command own_command(const std::vector<std::string>& arguments, const Context& context) {
  os::Command command{{os::own_binary().string()}};
  std::vector<std::string>& words = command.words;
  for (const Setting& setting : setting_registry()) {
    const Assignment origin = context.origins(setting.name).back();
    if (origin.layer != Layer::kCall) continue;
    words.push_back(concat("--", setting.name, origin.value.empty() ? "" : "=", origin.value));
    if (origin.value.empty()) words.emplace_back();
  }
  words.insert(words.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace tw::cli
