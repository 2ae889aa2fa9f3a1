#include "core/files.h"

#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <random>

#include "core/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

Error failure(std::string_view action, const Path& path, std::error_code cause) {
  return unsupported("cannot ", action, " ", printable(path.string()), ": ", cause.message());
}

std::error_code last_error() { return {errno, std::generic_category()}; }

Path user_path(const char* xdg_variable, const char* windows_variable, const char* under_home,
               std::string_view name) {
  Path folder = os::variable(xdg_variable);
  if (os::kIsWindows && !folder.is_absolute()) folder = os::variable(windows_variable);
  if (!folder.is_absolute()) {
    const Path home = os::home_folder();
    if (home.empty()) return {};
    folder = home / under_home;
  }
  return (folder / name).make_preferred();
}

}  // namespace

Path user_config_path(std::string_view name) {
  return user_path("XDG_CONFIG_HOME", "APPDATA", ".config", name);
}

Path user_cache_path(std::string_view name) {
  return user_path("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache", name);
}

bool can_name_a_file(std::string_view text) { return Path(std::string(text)).string() == text; }

std::string unique_word() {
  std::random_device random;
  const std::uint64_t number = std::uint64_t{random()} << 32 | random() | std::uint64_t{1} << 63;
  std::string word(16, '0');
  std::to_chars(word.data(), word.data() + word.size(), number, 16);
  return word;
}

std::optional<std::string> read_small_file(const Path& path, size_t most_bytes) {
  if (lower(path.string()) == (os::kIsWindows ? "nul" : "/dev/null")) return "";
  std::error_code status;
  const fs::file_type type = fs::status(path, status).type();
  if (type == fs::file_type::not_found) return std::nullopt;
  if (status) throw failure("read", path, status);
  if (type != fs::file_type::regular) throw invalid(printable(path.string()), " is not a file");
  std::ifstream file(path.c_str(), std::ios::binary);
  if (!file) throw failure("read", path, last_error());
  std::string bytes;
  for (std::array<char, 4096> block{}; file && bytes.size() <= most_bytes;) {
    bytes.append(block.data(), file.read(block.data(), block.size()).gcount());
  }
  if (file.bad()) throw failure("read", path, last_error());
  if (bytes.size() > most_bytes) {
    throw invalid(printable(path.string()), " is larger than the limit of ",
                  format_bytes(static_cast<double>(most_bytes)));
  }
  return bytes;
}

void write_atomically(const Path& path, const std::function<void(const Path&)>& write) {
  const Path target = os::behind_links(path), folder = target.parent_path();
  const Path temporary = folder / concat(kTemporaryPrefix, unique_word());
  std::error_code status, ignored;
  const auto require_success = [&] {
    if (status) throw failure("write", path, status);
  };
  const fs::file_status old = fs::status(target, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    throw invalid(printable(path.string()), " is not a file");
  }
  try {
    fs::create_directories(folder, status);
    require_success();
    if (!std::ofstream(temporary.c_str())) throw failure("write", path, last_error());
    write(temporary);
    status = os::flush_to_disk(temporary);
    require_success();
    if (fs::exists(old)) fs::permissions(temporary, old.permissions(), ignored);
    status = os::rename_file(temporary, target);
    require_success();
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
  ignored = os::flush_to_disk(folder);
}

void write_atomically(const Path& path, std::string_view bytes) {
  write_atomically(path, [&](const Path& temporary) {
    std::ofstream file(temporary.c_str(), std::ios::binary);
    file << bytes;
    file.close();
    if (!file) throw failure("write", path, last_error());
  });
}

}  // namespace tw
