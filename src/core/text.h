// String helpers. None depends on the locale, which belongs to the host program.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/index.h"

namespace tw {

inline std::string as_text(std::string_view text) { return std::string(text); }
std::string as_text(std::integral auto number) { return std::to_string(number); }
std::string as_text(double number);                    // The shortest text that reads back exactly.
std::string as_text(const std::vector<Index>& sizes);  // "2x3x4"

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  ((text += as_text(parts)), ...);
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += as_text(item);
    first = false;
  }
  return text;
}

std::string lower(std::string_view text);
std::string upper(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);  // Keeps empty parts.
std::vector<std::string_view> words(std::string_view text);

// A user's text for a message: quoted, shortened, and with control characters escaped.
std::string quote(std::string_view text);
// A file name with its control characters replaced, so that it cannot steer the terminal.
std::string printable(std::string_view text);
std::string hex_byte(unsigned char byte);  // "0a"
std::string rounded(double number);        // To two significant digits.
std::string format_bytes(double bytes);    // "1.50 GiB"

std::optional<bool> find_switch(std::string_view text);  // Nothing if it is neither on nor off.

// These throw an Error that names `what`.
Index parse_integer(std::string_view text, std::string_view what);
double parse_real(std::string_view text, std::string_view what);
bool parse_switch(std::string_view text, std::string_view what);
std::vector<Index> parse_sizes(std::string_view text, std::string_view what);

}  // namespace tw
