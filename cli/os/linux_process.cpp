#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "core/error.h"
#include "os/process.h"

namespace tw::os {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_for(const Command& command) {
  std::vector<std::string> entries;
  for (const std::string& name : variable_names()) {
    if (!command.variables.contains(name)) entries.push_back(concat(name, "=", variable(name)));
  }
  for (const auto& [name, value] : command.variables) {
    if (!value.empty()) entries.push_back(concat(name, "=", value));
  }
  return entries;
}

bool redirect(int stream, const Path& file, int flags) {
  const int opened = open(file.c_str(), flags, S_IRUSR | S_IWUSR);
  return opened == stream || (opened >= 0 && dup2(opened, stream) >= 0 && close(opened) == 0);
}

bool is_program(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

}  // namespace

Process::Process(const Command& command, const Path& input, const Path& output,
                 const Path& errors) {
  std::vector<std::string> words = command.words, entries = environment_for(command);
  const std::vector<char*> arguments = pointers_to(words), environment = pointers_to(entries);
  std::signal(SIGCHLD, SIG_DFL);  // If our parent ignored it, there would be no status to read.
  process_ = group_ = fork();
  if (process_ < 0) {
    throw unsupported("cannot start a process: ", std::generic_category().message(errno));
  }
  // Both sides set the group, since either may run first.
  setpgid(static_cast<pid_t>(process_), 0);
  if (process_ > 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  constexpr int kAfresh = O_WRONLY | O_CREAT | O_TRUNC, kCannotExecute = 126;
  if (redirect(STDIN_FILENO, input, O_RDONLY) && redirect(STDOUT_FILENO, output, kAfresh) &&
      redirect(STDERR_FILENO, errors, kAfresh)) {
    execve(arguments[0], arguments.data(), environment.data());
  }
  _exit(kCannotExecute);
}

// One that is stuck in a GPU's driver may never end, so the wait is short.
Process::~Process() {
  kill(-static_cast<pid_t>(group_), SIGKILL);
  constexpr int kMostMilliseconds = 500;
  for (int waited = 0; waited < kMostMilliseconds; ++waited) {
    if (waitpid(static_cast<pid_t>(process_), nullptr, WNOHANG) != 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// It stays a zombie, so that no other process takes its group's number.
std::optional<Exit> Process::ended() const {
  siginfo_t end{};
  waitid(P_PID, static_cast<id_t>(process_), &end, WEXITED | WNOHANG | WNOWAIT);
  if (end.si_pid == 0) return std::nullopt;
  if (end.si_code == CLD_EXITED) return Exit{end.si_status};
  return Exit{128 + end.si_status,
              concat("signal ", end.si_status, " (", strsignal(end.si_status), ")")};
}

Path find_program(const std::string& name) {
  if (Path(name).has_parent_path()) return is_program(name) ? Path(name) : Path();
  const std::string searched = variable("PATH");
  for (const std::string_view folder : split(searched, ':')) {
    const Path path = Path(std::string(folder)) / name;
    if (path.is_absolute() && is_program(path)) return path;
  }
  return {};
}

}  // namespace tw::os
