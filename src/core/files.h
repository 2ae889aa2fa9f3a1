// Where the user's files live, and how they are read and replaced. Failures throw an Error.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/os.h"

namespace tw {

// `name` in the folder that XDG's variable gives, or else in the system's usual one. Empty if there
// is neither.
Path user_config_path(std::string_view name);
Path user_cache_path(std::string_view name);

// Linux takes any bytes, and Windows only UTF-8.
bool can_name_a_file(std::string_view text);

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
