// Where the user's files live, and how they are read and replaced. Failures throw an Error.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

using Path = std::filesystem::path;

std::string home_folder();  // Empty if there is none.
// `name` in the folder that an XDG variable gives, or else in `usual` under the home folder. Empty
// if there is neither.
std::string user_path(const char* variable, std::string_view usual, std::string_view name);

// Differs from every other, on any host.
std::string unique_word();

// Nothing if the file does not exist. It must be a regular one, since a pipe might never answer.
std::optional<std::string> read_small_file(const Path& path, size_t most_bytes);

// Has `write` fill a temporary file, and renames that once it is on the disk. So `path` is whole
// at every moment. A link is followed, and the permissions stay.
void write_atomically(const Path& path, const std::function<void(const Path&)>& write);
void write_atomically(const Path& path, std::string_view bytes);

constexpr std::string_view kTemporaryPrefix = ".tilewave-temporary-";

}  // namespace tw
