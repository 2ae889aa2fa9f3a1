// The part of TOML that settings need: keys, and values that are scalars or arrays of them.
#pragma once

#include <string>
#include <string_view>

#include "core/index.h"

namespace tw {

std::string toml_string(std::string_view text);

// Each reading first skips spaces. One that fails throws an Error.
class TomlCursor {
 public:
  explicit TomlCursor(std::string_view text) : text_(text) {}

  bool at_end() const { return at_ == text_.size(); }
  size_t position() const { return at_; }
  Index line() const { return line_; }

  bool take(char mark);
  bool take_line_ending();  // With the comment before it. The end of the text counts.
  void skip_line();

  std::string key();
  // As plain text. A word need not be quoted, and an array's items are joined by commas.
  std::string value();

 private:
  bool sees(std::string_view mark) const { return text_.substr(at_).starts_with(mark); }
  void skip_spaces();
  bool take_line_break();
  std::string_view take_until(std::string_view marks);
  std::string scalar(std::string_view ends);
  std::string string();
  void append_escape(std::string& text);

  std::string_view text_;
  size_t at_ = 0;
  Index line_ = 1;
};

}  // namespace tw
