#include "gpu/libraries.h"

#include <algorithm>

#include "core/os.h"
#include "core/text.h"

namespace tw::gpu {
namespace {

constexpr const char* kLibraryFolder = os::kIsWindows ? "bin" : "lib";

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

std::vector<Path> listed_folders(const char* variable) {
  const std::string list = os::variable(variable);
  std::vector<Path> folders;
  for (const std::string_view folder : split(list, os::kIsWindows ? ';' : ':'))
    folders.emplace_back(std::string(folder));
  return folders;
}

// Those that go before the system's own copy, which a distribution may have kept for years.
// On Windows that copy comes with the driver, and so is the one to use.
std::vector<Path> chosen_folders() {
  const Path root = os::variable("ROCM_PATH");
  if (os::kIsWindows || root.empty()) return {};
  std::vector<Path> folders = listed_folders("LD_LIBRARY_PATH");
  folders.push_back(root / kLibraryFolder);
  return folders;
}

// Those that the system does not search by itself.
std::vector<Path> sdk_folders() {
  if (!os::kIsWindows) return {Path("/opt/rocm") / kLibraryFolder};
  std::vector<Path> folders = listed_folders("PATH");
  folders.insert(folders.begin(), Path(os::variable("HIP_PATH")) / kLibraryFolder);
  std::erase_if(folders, [](const Path& folder) { return !folder.is_absolute(); });
  return folders;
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
  std::ranges::for_each(chosen_folders(), add_copies);

  // HIP's version keeps rising. The plain name is the development files' link on Linux, and the
  // oldest version on Windows.
  constexpr int kNewestVersion = 20;
  if (!os::kIsWindows) paths.push_back(os::library_file(stem));
  for (int version = kNewestVersion; version > 0; --version) {
    paths.push_back(os::library_file(stem, version));
  }
  if (os::kIsWindows) paths.push_back(os::library_file(stem));
  std::ranges::for_each(sdk_folders(), add_copies);
  return paths;
}

}  // namespace tw::gpu
