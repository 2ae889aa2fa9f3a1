#include "gpu/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>

#include "core/text.h"

namespace tw::gpu {
namespace {

// The folder may hold characters that glob would otherwise read as a pattern.
void add_matches(std::vector<std::string>& paths, std::string_view folder,
                 const std::string& pattern) {
  std::string escaped;
  for (const char c : folder) escaped += c == '/' ? std::string("/") : std::string{'\\', c};
  glob_t found{};
  if (glob(concat(escaped, "/", pattern).c_str(), 0, nullptr, &found) == 0) {
    for (size_t i = found.gl_pathc; i > 0; --i) paths.emplace_back(found.gl_pathv[i - 1]);
  }
  globfree(&found);
}

// Where this library lies if pip installed it, whether or not that environment was activated.
std::string own_site_packages() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&own_site_packages), &info) == 0) return {};
  const std::filesystem::path package = std::filesystem::path(info.dli_fname).parent_path();
  return package.filename() == "tilewave" ? package.parent_path().string() : std::string();
}

}  // namespace

// The dynamic linker's own lookups miss a copy that was loaded privately under another version.
std::string loaded_library(std::string_view name) {
  struct Search {
    std::string_view name;
    const char* found = "";
  } search{name};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* erased) {
        auto& search = *static_cast<Search*>(erased);
        const std::string_view path = info->dlpi_name ? info->dlpi_name : "";
        if (!path.substr(path.rfind('/') + 1).starts_with(search.name)) return 0;
        search.found = info->dlpi_name;
        return 1;
      },
      &search);
  return search.found;
}

std::vector<std::string> installed_libraries(std::string_view name) {
  std::vector<std::string> paths;
  const auto add_wheels = [&](std::string_view folder, std::string_view site_packages) {
    for (const std::string_view package : {"_rocm_sdk_core", "torch"}) {
      add_matches(paths, folder, concat(site_packages, package, "/lib/", name, "*"));
    }
  };
  if (const std::string own = own_site_packages(); !own.empty()) add_wheels(own, "");
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* prefix = std::getenv(variable);
    if (!prefix || *prefix == '\0') continue;
    add_wheels(prefix, "lib/python*/site-packages/");
    add_matches(paths, prefix, concat("lib/", name, "*"));
  }

  // The plain name exists only with the development files, and HIP's version keeps rising.
  constexpr int kNewestVersion = 20;
  paths.emplace_back(name);
  for (int version = kNewestVersion; version > 0; --version)
    paths.push_back(concat(name, ".", version));
  const char* rocm = std::getenv("ROCM_PATH");
  add_matches(paths, rocm && *rocm != '\0' ? rocm : "/opt/rocm", concat("lib/", name, "*"));
  return paths;
}

}  // namespace tw::gpu
