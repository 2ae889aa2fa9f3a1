#include "gpu/libraries.h"

#include <algorithm>

#include "core/os.h"
#include "core/text.h"

namespace tw::gpu {
namespace {

constexpr const char* kLibraryFolder = os::kIsWindows ? "bin" : "lib";
constexpr int kOldestVersion = 6, kNewestVersion = 20;  // Of HIP, whose version keeps rising.

// In reverse order of name, so that a higher version comes first.
std::vector<Path> entries(const Path& folder, const auto& is_wanted) {
  std::vector<Path> found;
  for (const std::string& name : os::names_in(folder)) {
    if (is_wanted(name)) found.emplace_back(folder / Path(name));
  }
  std::ranges::sort(found, std::greater());
  return found;
}

std::vector<Path> site_packages(const Path& prefix) {
  if (os::kIsWindows) return {prefix / "Lib/site-packages"};
  std::vector<Path> found =
      entries(prefix / "lib", [](const std::string& name) { return name.starts_with("python"); });
  for (Path& python : found) python /= "site-packages";
  return found;
}

std::vector<Path> python_folders() {
  std::vector<Path> folders;
  const auto add_wheels = [&](const Path& packages) {
    folders.push_back(packages / "_rocm_sdk_core" / kLibraryFolder);
    folders.push_back(packages / "torch/lib");
  };
  // Where this code lies if pip installed it, whether or not that environment was activated.
  const Path package = os::own_binary().parent_path();
  if (package.filename() == "tilewave") add_wheels(package.parent_path());
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const Path prefix = os::variable(variable);
    if (prefix.empty()) continue;
    std::ranges::for_each(site_packages(prefix), add_wheels);
    folders.push_back(prefix / kLibraryFolder);
  }
  return folders;
}

// Those that the system does not search by itself.
std::vector<Path> sdk_folders() {
  const std::string root = os::variable(os::kIsWindows ? "HIP_PATH" : "ROCM_PATH");
  if (!os::kIsWindows) return {Path(root.empty() ? "/opt/rocm" : root) / kLibraryFolder};
  std::vector<Path> folders = {Path(root) / kLibraryFolder};
  const std::string searched = os::variable("PATH");
  for (const std::string_view folder : split(searched, ';'))
    folders.emplace_back(std::string(folder));
  std::erase_if(folders, [](const Path& folder) { return !folder.is_absolute(); });
  return folders;
}

// A copy under ROCM_PATH goes before the distribution's, which may be years older. It does not if
// it is too old itself, or the linker's path has one. On Windows, the driver's copy is the one to
// use.
std::vector<std::string> chosen_libraries(std::string_view stem) {
  const Path root = os::variable("ROCM_PATH");
  if (os::kIsWindows || root.empty()) return {};
  const auto is_copy = [&](const std::string& file) { return os::is_library_file(file, stem); };
  const std::string searched = os::variable("LD_LIBRARY_PATH");
  for (const std::string_view folder : split(searched, ':')) {
    if (!entries(std::string(folder), is_copy).empty()) return {};
  }
  for (int version = kNewestVersion; version >= kOldestVersion; --version) {
    const Path copy = root / kLibraryFolder / os::library_file(stem, version);
    if (std::error_code ignored; std::filesystem::exists(copy, ignored)) return {copy.string()};
  }
  return {};
}

}  // namespace

// The dynamic linker's own lookups miss a copy that was loaded privately under another version.
std::string loaded_library(std::string_view stem) {
  for (const Path& path : os::loaded_libraries()) {
    if (os::is_library_file(Path(path.filename()).string(), stem)) return path.string();
  }
  return {};
}

std::vector<std::string> installed_libraries(std::string_view stem) {
  std::vector<std::string> paths;
  const auto add_copies = [&](const Path& folder) {
    const auto is_copy = [&](const std::string& file) { return os::is_library_file(file, stem); };
    for (const Path& copy : entries(folder, is_copy)) paths.push_back(copy.string());
  };
  std::ranges::for_each(python_folders(), add_copies);
  for (const std::string& chosen : chosen_libraries(stem)) paths.push_back(chosen);

  // The plain name is the development files' link on Linux, and the oldest version on Windows.
  if (!os::kIsWindows) paths.push_back(os::library_file(stem));
  for (int version = kNewestVersion; version > 0; --version) {
    paths.push_back(os::library_file(stem, version));
  }
  if (os::kIsWindows) paths.push_back(os::library_file(stem));
  std::ranges::for_each(sdk_folders(), add_copies);
  return paths;
}

}  // namespace tw::gpu
