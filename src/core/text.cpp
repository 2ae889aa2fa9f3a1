#include "core/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/error.h"

namespace tw {
namespace {

constexpr std::string_view kBlanks = " \t\r\n\v\f";

std::string shift_case(std::string_view text, char from, char to) {
  std::string result(text);
  for (char& c : result) {
    if (c >= from && c < from + 26) c = static_cast<char>(c - from + to);
  }
  return result;
}

template <class Number>
Number parse_number(std::string_view text, std::string_view what, std::string_view expected) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(end - text.size(), end, value);
  if (status == std::errc::result_out_of_range) {
    throw invalid(what, ": ", quote(text), " is out of range");
  }
  if (status != std::errc() || stop != end) {
    throw invalid(what, ": ", quote(text), " is not ", expected);
  }
  return value;
}

}  // namespace

std::string as_text(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

std::string as_text(const std::vector<Index>& sizes) { return join(sizes, "x"); }

std::string lower(std::string_view text) { return shift_case(text, 'A', 'a'); }
std::string upper(std::string_view text) { return shift_case(text, 'a', 'A'); }

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (;;) {
    const size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> found;
  for (text = trim(text); !text.empty(); text = trim(text.substr(found.back().size()))) {
    found.push_back(text.substr(0, text.find_first_of(kBlanks)));
  }
  return found;
}

std::string hex_byte(unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  return {kDigits[byte >> 4], kDigits[byte & 15]};
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string result = "'";
  for (const char c : text.substr(0, kLongest)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x20 && byte < 0x7f) {
      result += c;
    } else {
      result += "\\x" + hex_byte(byte);
    }
  }
  return result + (text.size() > kLongest ? "...'" : "'");
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return result;
}

std::string rounded(double number) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number, std::chars_format::general, 2).ptr};
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return concat(std::round(bytes * 100) / 100, " ", kUnits[unit]);
}

Index parse_integer(std::string_view text, std::string_view what) {
  return parse_number<Index>(text, what, "a whole number");
}

double parse_real(std::string_view text, std::string_view what) {
  return parse_number<double>(text, what, "a number");
}

std::optional<bool> find_switch(std::string_view text) {
  constexpr std::array kOn = {"1", "on", "yes", "true", "enable", "enabled"};
  constexpr std::array kOff = {"0", "off", "no", "false", "disable", "disabled"};
  const std::string word = lower(text);
  if (std::find(kOn.begin(), kOn.end(), word) != kOn.end()) return true;
  if (std::find(kOff.begin(), kOff.end(), word) != kOff.end()) return false;
  return std::nullopt;
}

bool parse_switch(std::string_view text, std::string_view what) {
  if (const auto value = find_switch(text)) return *value;
  throw invalid(what, ": ", quote(text), " is neither on nor off");
}

std::vector<Index> parse_sizes(std::string_view text, std::string_view what) {
  std::vector<Index> sizes;
  for (const auto part : split(text, 'x')) sizes.push_back(parse_integer(part, what));
  return sizes;
}

}  // namespace tw
