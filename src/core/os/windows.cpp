#include "core/os/windows.h"

#include <cpuid.h>
#include <psapi.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <thread>

#include "core/os.h"
#include "core/text.h"

tw::Path::Path(const std::string& text) : path(os::wide(text)) {}
std::string tw::Path::string() const { return os::narrow(native()); }

namespace tw::os {
namespace {

constexpr DWORD kLongestText = 32768;  // Of a path or a variable.

std::error_code last_error() { return {static_cast<int>(GetLastError()), std::system_category()}; }

// fill(buffer, size) returns the length, as many functions of Windows do. Empty if it fails.
std::wstring filled(const auto& fill) {
  std::wstring text(MAX_PATH, L'\0');
  DWORD length = fill(text.data(), MAX_PATH);
  if (length >= MAX_PATH) {
    text.resize(kLongestText);
    length = fill(text.data(), kLongestText);
  }
  return text.substr(0, length < text.size() ? length : 0);
}

std::filesystem::path path_of(HMODULE module) {
  return filled([&](wchar_t* text, DWORD size) { return GetModuleFileNameW(module, text, size); });
}

HMODULE own_module(DWORD flag) noexcept {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flag,
                     reinterpret_cast<const wchar_t*>(&own_module), &module);
  return module;
}

// Its threads sleep inside it, and it has work to do when any thread ends.
[[maybe_unused]] const bool kIsPinned = own_module(GET_MODULE_HANDLE_EX_FLAG_PIN) != nullptr;

Handle open_existing(const Path& path, DWORD access) {
  return Handle(CreateFileW(path.c_str(), access,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                            OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

// A file cannot be replaced or deleted while another reader or a virus scanner has it open.
std::error_code once_not_in_use(const auto& action) {
  constexpr int kMostTries = 200;
  for (int tries = 1; !action(); ++tries) {
    const std::error_code cause = last_error();
    const bool in_use =
        cause.value() == ERROR_SHARING_VIOLATION || cause.value() == ERROR_ACCESS_DENIED;
    if (!in_use || tries == kMostTries) return cause;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return {};
}

}  // namespace

std::wstring wide(std::string_view text) {
  std::wstring result(text.size(), L'\0');
  const auto size = static_cast<int>(text.size());
  // NOLINTNEXTLINE(*-stringview-data-usage): it is given the size.
  result.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, result.data(), size));
  return result;
}

std::string narrow(std::wstring_view text) {
  std::string result(3 * text.size(), '\0');
  result.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                    result.data(), static_cast<int>(result.size()), nullptr,
                                    nullptr));
  return result;
}

// Not through the C runtime, whose copy of the environment misses what another runtime changes.
std::string variable(const std::string& name) {
  return narrow(filled([&](wchar_t* text, DWORD size) {
    return GetEnvironmentVariableW(wide(name).c_str(), text, size);
  }));
}

std::vector<std::string> variable_names() {
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(GetEnvironmentStringsW(),
                                                                           FreeEnvironmentStringsW);
  std::vector<std::string> names;
  for (const wchar_t* entry = block.get(); entry && *entry != 0; entry += wcslen(entry) + 1) {
    names.push_back(upper(split(narrow(entry), '=')[0]));
  }
  return names;
}

std::string home_folder() { return variable("USERPROFILE"); }

File open_file(const Path& path, const char* mode) {
  return {_wfopen(path.c_str(), wide(mode).c_str()), std::fclose};
}

std::error_code flush_to_disk(const Path& path) {
  const Handle file = open_existing(path, GENERIC_WRITE);
  if (!file) return last_error();
  const bool flushed = FlushFileBuffers(file.get()) != 0 ||
                       GetLastError() == ERROR_INVALID_FUNCTION ||
                       GetLastError() == ERROR_NOT_SUPPORTED;
  return flushed ? std::error_code() : last_error();
}

std::error_code rename_file(const Path& from, const Path& to) {
  return once_not_in_use([&] {
    return MoveFileExW(from.c_str(), to.c_str(),
                       MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
  });
}

std::error_code remove_file(const Path& path) {
  return once_not_in_use(
      [&] { return DeleteFileW(path.c_str()) != 0 || GetLastError() == ERROR_FILE_NOT_FOUND; });
}

std::vector<std::string> names_in(const Path& folder) {
  WIN32_FIND_DATAW entry{};
  HANDLE first =
      folder.empty() ? INVALID_HANDLE_VALUE : FindFirstFileW((folder / "*").c_str(), &entry);
  if (first == INVALID_HANDLE_VALUE) return {};
  const std::unique_ptr<void, decltype(&FindClose)> listing(first, FindClose);
  std::vector<std::string> names = {narrow(entry.cFileName)};
  while (FindNextFileW(first, &entry) != 0) names.push_back(narrow(entry.cFileName));
  return names;
}

Path behind_links(const Path& path) {
  std::error_code ignored;
  const DWORD attributes = GetFileAttributesW(path.c_str());
  const bool is_link =
      attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0;
  if (!is_link) return std::filesystem::absolute(path, ignored);
  const Handle file = open_existing(path, 0);
  const std::wstring target = filled([&](wchar_t* text, DWORD size) {
    return GetFinalPathNameByHandleW(file.get(), text, size, FILE_NAME_NORMALIZED);
  });
  // It starts with a prefix that std::filesystem does not understand.
  if (target.starts_with(LR"(\\?\UNC\)")) return narrow(L"\\" + target.substr(7));
  if (target.empty()) return std::filesystem::absolute(path, ignored);
  return narrow(target.substr(4));
}

// Large pages need a privilege that users lack.
void* map_pages(size_t bytes) noexcept {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void* start, size_t /*bytes*/) noexcept { VirtualFree(start, 0, MEM_RELEASE); }

double available_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return static_cast<double>(std::min(status.ullAvailPhys, status.ullAvailPageFile));
}

// As Linux writes it, so that one tuning database serves both.
std::string processor_name() {
  std::array<unsigned, 13> brand{};
  for (unsigned part = 0; part < 3; ++part) {
    unsigned* words = &brand[size_t{4} * part];
    __get_cpuid(0x80000002 + part, words, words + 1, words + 2, words + 3);
  }
  unsigned signature = 0, unused = 0;
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  const unsigned family = (signature >> 8 & 15) + (signature >> 20 & 255);
  const unsigned model = (signature >> 4 & 15) | (signature >> 12 & 0xf0);
  return concat(trim(reinterpret_cast<const char*>(brand.data())), " (", family, "/", model, ")");
}

// The masks describe one group of at most 64, and are empty if the process spans several.
int available_cores() {
  DWORD_PTR own = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  if (own != all) return std::popcount(own);
  return static_cast<int>(std::max<DWORD>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1));
}

void start_helper_thread(std::function<void()> work) { std::thread(std::move(work)).detach(); }

bool on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) noexcept {
  return false;
}

bool forked_without_exec() { return false; }

std::string library_file(std::string_view stem, int version) {
  return concat(stem, version > 0 ? concat("_", version) : "", ".dll");
}

bool is_library_file(std::string_view file, std::string_view stem) {
  const std::string name = lower(file);
  return name == library_file(stem) ||
         (name.starts_with(concat(stem, "_")) && name.ends_with(".dll"));
}

// The current folder is never searched, since a stranger's file may lie there.
void* open_library(const std::string& path) {
  Path file = path;
  const DWORD beside_it = file.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0;
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // Or a damaged file opens a dialog.
  HMODULE library = LoadLibraryExW(file.make_preferred().c_str(), nullptr,
                                   LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside_it);
  const DWORD cause = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  SetLastError(cause);
  return library;
}

std::string library_error() {
  const std::error_code cause = last_error();
  return concat(trim(cause.message()), " (", cause.value(), ")");
}

void* open_if_loaded(const std::string& path) {
  HMODULE library = nullptr;
  GetModuleHandleExW(0, wide(path).c_str(), &library);
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::vector<Path> loaded_libraries() {
  std::vector<HMODULE> modules(4096);
  DWORD bytes = 0;
  EnumProcessModules(GetCurrentProcess(), modules.data(),
                     static_cast<DWORD>(modules.size() * sizeof(HMODULE)), &bytes);
  modules.resize(std::min(modules.size(), bytes / sizeof(HMODULE)));
  std::vector<Path> paths(modules.size());
  std::ranges::transform(modules, paths.begin(), path_of);
  return paths;
}

Path own_binary() { return path_of(own_module(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT)); }

}  // namespace tw::os
