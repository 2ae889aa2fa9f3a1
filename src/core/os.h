// All that the library asks of the operating system. Text is UTF-8, also on Windows.
#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace tw {

// MinGW's own class reads narrow text as Latin-1, and throws on a name that is not Unicode.
class Path : public std::filesystem::path {
 public:
  Path() = default;
  Path(std::filesystem::path other) : path(std::move(other)) {}
  Path(const std::string& text);
  Path(const char* text) : Path(std::string(text)) {}

  std::string string() const;  // NOLINT(*-shadowing-base-method): that one throws.
};

}  // namespace tw

namespace tw::os {

#ifdef _WIN32
constexpr bool kIsWindows = true;
#else
constexpr bool kIsWindows = false;
#endif

// ---- The environment ----

std::string variable(const std::string& name);  // Empty if it is not set.
std::vector<std::string> variable_names();
std::string home_folder();  // Empty if there is none.

// ---- Files ----

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
File open_file(const Path& path, const char* mode);  // If it is null, errno says why.

// Succeeds on a file system that cannot do it.
std::error_code flush_to_disk(const Path& path);
std::error_code rename_file(const Path& from, const Path& to);
std::error_code remove_file(const Path& path);  // Succeeds if there is none.
Path behind_links(const Path& path);            // Absolute. It need not exist.
// None if it cannot be read. GCC's directory_iterator ends the process if memory runs out.
std::vector<std::string> names_in(const Path& folder);

// ---- Memory ----

// Asks for huge pages where a program may. Null if there is no memory.
void* map_pages(size_t bytes) noexcept;
void unmap_pages(void* start, size_t bytes) noexcept;

// The bytes that this process can still use, within the machine's, its group's and its own limits.
double available_memory();

// ---- Processors and threads ----

std::string processor_name();  // With its family and model.
int available_cores();         // Those that this process may run on.

// The thread runs until the process ends, and leaves signals to the host's own threads.
void start_helper_thread(std::function<void()> work);

// Any handler may be null. Returns whether they are registered.
bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) noexcept;
// Also sees a fork that happened before this library was loaded.
bool forked_without_exec();

// ---- Shared libraries, which are never unloaded ----

// For amdhip64 and 7: libamdhip64.so.7, or amdhip64_7.dll. Version 0 gives the plain name.
std::string library_file(std::string_view stem, int version = 0);
bool is_library_file(std::string_view file, std::string_view stem);  // Of any version.

// A name with no folder is sought among the system's. If it is null, library_error() says why.
void* open_library(const std::string& path);
std::string library_error();
void* open_if_loaded(const std::string& path);
void* find_symbol(void* library, const char* name);

std::vector<Path> loaded_libraries();
Path own_binary();  // The library or the program that holds this code.

}  // namespace tw::os
