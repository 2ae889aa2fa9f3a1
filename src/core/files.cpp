#include "core/files.h"

#include <fcntl.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <random>

#include "core/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

Error failure(std::string_view action, const Path& path, std::error_code cause) {
  return unsupported("cannot ", action, " ", printable(path.native()), ": ", cause.message());
}

std::error_code last_error() { return {errno, std::generic_category()}; }

// Some file systems cannot do it, which is no fault.
std::error_code flush_to_disk(const Path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return last_error();
  const std::error_code status =
      fsync(file) == 0 || errno == EINVAL || errno == ENOTSUP ? std::error_code() : last_error();
  close(file);
  return status;
}

Path behind_links(Path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, ignored); ++links) {
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return fs::absolute(path, ignored);
}

}  // namespace

std::string home_folder() {
  if (const char* home = std::getenv("HOME"); home && *home) return home;
  passwd entry{}, *found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found ? found->pw_dir : "";
}

std::string user_path(const char* variable, std::string_view usual, std::string_view name) {
  if (const char* folder = std::getenv(variable); folder && folder[0] == '/') {
    return Path(folder) / name;
  }
  const std::string home = home_folder();
  return home.empty() ? Path() : Path(home) / usual / name;
}

std::string unique_word() {
  std::random_device random;
  const std::uint64_t number = std::uint64_t{random()} << 32 | random() | std::uint64_t{1} << 63;
  std::string word(16, '0');
  std::to_chars(word.data(), word.data() + word.size(), number, 16);
  return word;
}

std::optional<std::string> read_small_file(const Path& path, size_t most_bytes) {
  std::error_code status;
  const fs::file_type type = fs::status(path, status).type();
  if (type == fs::file_type::not_found) return std::nullopt;
  if (status) throw failure("read", path, status);
  if (path == "/dev/null") return "";
  if (type != fs::file_type::regular) throw invalid(printable(path.native()), " is not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw failure("read", path, last_error());
  std::string bytes;
  for (std::array<char, 4096> block{}; file && bytes.size() <= most_bytes;) {
    bytes.append(block.data(), file.read(block.data(), block.size()).gcount());
  }
  if (file.bad()) throw failure("read", path, last_error());
  if (bytes.size() > most_bytes) {
    throw invalid(printable(path.native()), " is larger than the limit of ",
                  format_bytes(static_cast<double>(most_bytes)));
  }
  return bytes;
}

void write_atomically(const Path& path, const std::function<void(const Path&)>& write) {
  const Path target = behind_links(path), folder = target.parent_path();
  const Path temporary = folder / concat(kTemporaryPrefix, unique_word());
  std::error_code status, ignored;
  const auto require_success = [&] {
    if (status) throw failure("write", path, status);
  };
  const fs::file_status old = fs::status(target, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    throw invalid(printable(path.native()), " is not a file");
  }
  try {
    fs::create_directories(folder, status);
    require_success();
    if (!std::ofstream(temporary)) throw failure("write", path, last_error());
    write(temporary);
    status = flush_to_disk(temporary);
    require_success();
    if (fs::exists(old)) fs::permissions(temporary, old.permissions(), ignored);
    fs::rename(temporary, target, status);
    require_success();
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
  ignored = flush_to_disk(folder);
}

void write_atomically(const Path& path, std::string_view bytes) {
  write_atomically(path, [&](const Path& temporary) {
    std::ofstream file(temporary, std::ios::binary);
    file << bytes;
    file.close();
    if (!file) throw failure("write", path, last_error());
  });
}

}  // namespace tw
