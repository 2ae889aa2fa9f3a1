#include "core/toml_values.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

#include "core/encoding.h"
#include "core/error.h"

namespace tw {
namespace {

constexpr std::string_view kEscapeLetters = "btnfr\"\\", kEscaped = "\b\t\n\f\r\"\\";
constexpr size_t kNowhere = std::string_view::npos;

std::optional<Index> whole_number(std::string_view digits, int base) {
  Index number = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, status] = std::from_chars(end - digits.size(), end, number, base);
  return status == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

// Rewrites TOML's +1_000, 0x10, 0o17 and 0b11. Any other word stays as it is.
std::string plain_number(std::string_view word) {
  std::string digits(word.substr(word.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  for (const auto& [prefix, base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
    if (!digits.starts_with(prefix)) continue;
    if (const auto number = whole_number(digits.substr(2), base)) return as_text(*number);
  }
  return digits.find_first_not_of("0123456789.eE+-") == kNowhere ? digits : concat(word);
}

}  // namespace

std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (const size_t escape = kEscaped.find(c); escape != kNowhere) {
      quoted += {'\\', kEscapeLetters[escape]};
    } else if (static_cast<unsigned char>(c) < 0x20 || c == 0x7f) {
      quoted += "\\u00" + hex_byte(c);
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

// Pasted text has no-break and zero-width spaces, and joined files have marks inside them.
void TomlCursor::skip_spaces() {
  constexpr std::string_view kSpaces[] = {" ",        "\t",           "\x1a",
                                          "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};
  for (;;) {
    const auto* space = std::ranges::find_if(kSpaces, [&](auto mark) { return sees(mark); });
    if (space == std::end(kSpaces)) return;
    at_ += space->size();
  }
}

bool TomlCursor::take(char mark) {
  skip_spaces();
  const bool found = !at_end() && text_[at_] == mark;
  at_ += found ? 1 : 0;
  return found;
}

std::string_view TomlCursor::take_until(std::string_view marks) {
  const std::string_view rest = text_.substr(at_), part = rest.substr(0, rest.find_first_of(marks));
  at_ += part.size();
  return part;
}

bool TomlCursor::take_line_break() {
  if (!sees("\r") && !sees("\n")) return false;
  at_ += sees("\r\n") ? 2 : 1;
  ++line_;
  return true;
}

bool TomlCursor::take_line_ending() {
  if (take('#')) take_until("\r\n");
  return take_line_break() || at_end();
}

void TomlCursor::skip_line() {
  take_until("\r\n");
  take_line_break();
}

std::string TomlCursor::key() {
  skip_spaces();
  return sees("\"") || sees("'") ? string() : concat(take_until("=] \t\r\n#\xc2"));
}

std::string TomlCursor::value() {
  if (!take('[')) return scalar("#\r\n");
  const auto closes = [&] {
    while (!at_end() && take_line_ending()) continue;
    return take(']');
  };
  std::vector<std::string> items;
  while (!closes()) {
    items.push_back(scalar(",]=#\r\n"));
    if (closes()) break;
    if (!take(',')) throw invalid("the array does not close");
  }
  return join(items, ",");
}

std::string TomlCursor::scalar(std::string_view ends) {
  skip_spaces();
  if (sees("\"") || sees("'")) return string();
  const size_t start = at_;
  const std::string_view part = take_until(ends), word = trim(part);
  if (word.empty()) throw invalid("the value is missing");
  at_ = start + (word.end() - part.begin());
  return plain_number(word);
}

std::string TomlCursor::string() {
  const char mark = text_[at_];
  const bool multiline = sees(std::string(3, mark));
  const std::string quotes(multiline ? 3 : 1, mark);
  at_ += quotes.size();
  if (multiline) take_line_break();
  std::string text;
  while (!sees(quotes)) {
    if (multiline && take_line_break()) {
      text += '\n';
    } else if (at_end() || sees("\r") || sees("\n")) {
      throw invalid("the quotes do not close");
    } else if (const char c = text_[at_++]; c == '\\' && mark == '"') {
      append_escape(text);
    } else {
      text += c;
    }
  }
  at_ += quotes.size();
  return text;
}

void TomlCursor::append_escape(std::string& text) {
  const char letter = at_end() ? ' ' : text_[at_++];
  if (const size_t escape = kEscapeLetters.find(letter); escape != kNowhere) {
    text += kEscaped[escape];
    return;
  }
  const size_t length = letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  const std::string_view digits = text_.substr(at_, length);
  const Index character = whole_number(digits, 16).value_or(-1);
  if (digits.size() < length || character < 0 || character > 0x10ffff) {
    throw invalid("a backslash starts no escape; put a Windows path in single quotes");
  }
  at_ += length;
  append_utf8(text, static_cast<char32_t>(character));
}

}  // namespace tw
