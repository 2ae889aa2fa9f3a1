// The config file: TOML, with a `name = value` for each setting.
//
// It has a reader of its own, since a TOML library drops the comments when it writes, and refuses
// the whole file for one stray line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "core/settings.h"

namespace tw {

class ConfigFile {
 public:
  static constexpr size_t kMostBytes = size_t{64} << 10;

  struct Entry {
    const Setting* setting = nullptr;  // Null if the line is faulty.
    std::string value;                 // As the setting takes it. An array is joined by commas.
    std::string fault;
    Index line = 0;
    size_t begin = 0, value_end = 0, end = 0;  // In the text. `end` is past the line's ending.
  };

  // TILEWAVE_CONFIG, or else tilewave/config.toml in the user's folder for such files.
  static Path path();
  // A missing file is an empty one. Throws an Error if it cannot be read.
  static ConfigFile load(const Path& path);

  explicit ConfigFile(std::string_view bytes);

  const std::vector<Entry>& entries() const { return entries_; }
  const std::string& text() const { return text_; }  // In UTF-8.

  // These leave every other line as it is. The value must be valid.
  void set(const Setting& setting, std::string_view value);
  bool unset(const Setting& setting);  // Whether it was there.

 private:
  void parse();

  std::string text_;
  std::vector<Entry> entries_;
  size_t first_foreign_table_ = 0;  // Where the keys stop being settings.
};

}  // namespace tw
