#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <thread>

#include "../os.h"
#include "core/text.h"

namespace tw::os {

std::vector<std::string> start_command(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error, like a full disk.
  return {argv + 1, argv + argc};
}

size_t terminal_columns() {
  if (isatty(STDERR_FILENO) == 0) return 0;
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  return window.ws_col > 0 ? window.ws_col : 80;
}

std::string system_name() {
  std::string distribution;
  std::ifstream release("/etc/os-release");
  for (std::string line; std::getline(release, line);) {
    if (line.starts_with("PRETTY_NAME=")) distribution = line.substr(line.find('=') + 1) + ", ";
  }
  std::erase(distribution, '"');
  utsname kernel{};
  uname(&kernel);
  return concat(distribution, kernel.sysname, " ", kernel.release, ", ", kernel.machine);
}

std::vector<std::string> user_names() {
  std::vector<std::string> names = {variable("USER"), variable("LOGNAME"), variable("SUDO_USER")};
  passwd entry{}, *found = nullptr;
  std::vector<char> buffer(16384);
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  if (found) names.emplace_back(found->pw_name);
  return names;
}

bool can_write_in(const Path& folder) { return access(folder.c_str(), W_OK | X_OK) == 0; }

FolderLock::FolderLock(const Path& folder) : handle_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (flock(static_cast<int>(handle_), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(kMillisecondsBetweenTries));
  }
}

FolderLock::~FolderLock() {
  if (handle_ >= 0) close(static_cast<int>(handle_));
}

}  // namespace tw::os
