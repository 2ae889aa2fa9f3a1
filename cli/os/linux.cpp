#include <fcntl.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "../os.h"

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
