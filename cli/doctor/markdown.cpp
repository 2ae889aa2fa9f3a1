#include <fmt/format.h>

#include "core/text.h"
#include "doctor/sections.h"

namespace tw::cli {
namespace {

// Control characters become escapes, and so do those that reorder a line or end it.
std::string visible(const std::string& bytes) {
  const std::string text =
      Value::parse(Value(bytes).dump(-1, ' ', false, Value::error_handler_t::replace));
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    const size_t length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    unsigned point = length == 1 ? lead : lead & 0x7fU >> length;
    for (size_t i = 1; i < length; ++i) point = point << 6 | (text[at + i] & 0x3f);
    const bool steers = point < 0x20 || (point >= 0x7f && point < 0xa0) ||
                        (point >= 0x2028 && point <= 0x202e) ||
                        (point >= 0x2066 && point <= 0x2069);
    result += steers ? fmt::format("\\u{:04x}", point) : text.substr(at, length);
    at += length;
  }
  return result;
}

// Nothing in a code span is markup, a link or a mention. Only the table's bar needs an escape.
std::string code_span(const std::string& given) {
  std::string text, fence = "`";
  for (const char c : visible(given)) {
    // Renderers disagree on a backslash before an escaped bar, so a space parts them.
    if (c == '|') text += text.ends_with('\\') ? " \\" : "\\";
    text += c;
  }
  size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    if (run == fence.size()) fence += '`';
  }
  const char* gap = fence.size() > 1 ? " " : "";
  return concat(fence, gap, text, gap, fence);
}

std::string as_markdown_cell(const Value& cell) {
  std::string text = cell["text"];
  if (cell["bad"] == true) text = concat("**", text, "**");
  const std::string code = cell["code"];
  return code.empty() ? text : concat(text, text.empty() ? "" : " ", code_span(code));
}

}  // namespace

std::string as_markdown(const Value& sections) {
  std::string text = "# Tilewave doctor\n";
  const auto add_row = [&](const std::vector<std::string>& cells) {
    text += concat("| ", join(cells, " | "), " |\n");
  };
  for (const Value& section : sections) {
    text += concat("\n## ", text_of(section, "title"), "\n\n");
    add_row(section["columns"]);
    add_row(std::vector<std::string>(section["columns"].size(), "---"));
    for (const Value& row : section["rows"]) {
      std::vector<std::string> cells;
      for (const Value& cell : row) cells.push_back(as_markdown_cell(cell));
      add_row(cells);
    }
  }
  return text;
}

}  // namespace tw::cli
