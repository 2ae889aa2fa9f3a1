#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <pwd.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include "core/os.h"
#include "core/text.h"

tw::Path::Path(const std::string& text) : path(text) {}
std::string tw::Path::string() const { return native(); }

namespace tw::os {
namespace {

namespace fs = std::filesystem;

// A new thread inherits the mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t previous_{};
};

}  // namespace

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value ? value : "";
}

std::vector<std::string> variable_names() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry; ++entry) names.emplace_back(split(*entry, '=')[0]);
  return names;
}

std::string home_folder() {
  if (std::string home = variable("HOME"); !home.empty()) return home;
  passwd entry{}, *found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found ? found->pw_dir : "";
}

File open_file(const Path& path, const char* mode) {
  return {std::fopen(path.c_str(), mode), std::fclose};
}

std::error_code flush_to_disk(const Path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {errno, std::generic_category()};
  const int cause = fsync(file) == 0 || errno == EINVAL || errno == ENOTSUP ? 0 : errno;
  close(file);
  return {cause, std::generic_category()};
}

std::error_code rename_file(const Path& from, const Path& to) {
  std::error_code status;
  fs::rename(from, to, status);
  return status;
}

std::error_code remove_file(const Path& path) {
  std::error_code status;
  fs::remove(path, status);
  return status;
}

std::vector<std::string> names_in(const Path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  std::vector<std::string> names;
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    names.emplace_back(entry->d_name);
  }
  return names;
}

Path behind_links(const Path& path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  Path target = path;
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, ignored); ++links) {
    target = target.parent_path() / fs::read_symlink(target, ignored);
  }
  return fs::absolute(target, ignored);
}

std::string processor_name() {
  std::map<std::string, std::string, std::less<>> fields;  // Of the first processor.
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const auto sides = split(line, ':');
    fields.emplace(trim(sides.front()), trim(sides.back()));
  }
  const bool is_arm = fields.contains("CPU part");
  fields.emplace("model name", "unknown model");
  return concat(fields["model name"], " (", fields[is_arm ? "CPU implementer" : "cpu family"], "/",
                fields[is_arm ? "CPU part" : "model"], ")");
}

int available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

void start_helper_thread(std::function<void()> work) {
  const SignalsBlocked blocked;
  std::thread(std::move(work)).detach();
}

bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) noexcept {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

bool forked_without_exec() {
  constexpr size_t kFlagsField = 6;
  constexpr Index kForkNoExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  const auto fields = words(std::string_view(status).substr(status.rfind(')') + 1));
  return fields.size() > kFlagsField &&
         (parse_integer(fields[kFlagsField], "process flags") & kForkNoExec) != 0;
}

std::string library_file(std::string_view stem, int version) {
  return concat("lib", stem, ".so", version > 0 ? concat(".", version) : "");
}

bool is_library_file(std::string_view file, std::string_view stem) {
  return file.starts_with(library_file(stem));
}

void* open_library(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

std::string library_error() {
  const char* message = dlerror();
  return message ? message : "";
}

void* open_if_loaded(const std::string& path) {
  return dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::vector<Path> loaded_libraries() {
  std::vector<Path> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* found) {
        if (info->dlpi_name) static_cast<std::vector<Path>*>(found)->emplace_back(info->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

Path own_binary() {
  Dl_info info{};
  void* map = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&own_binary), &info, &map, RTLD_DL_LINKMAP) == 0) return {};
  // The linker knows a program only by the name that its caller gave it.
  const bool is_program = *static_cast<link_map*>(map)->l_name == '\0';
  return is_program ? behind_links("/proc/self/exe") : Path(info.dli_fname);
}

}  // namespace tw::os
