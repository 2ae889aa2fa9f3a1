#include "core/encoding.h"

namespace tw {

Encoding detect_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe")) return Encoding::kUtf16Little;
  if (start.starts_with("\xfe\xff")) return Encoding::kUtf16Big;
  // Two such characters in a row, since a log may start with a stray zero.
  const auto zeros_at = [&](size_t at) {
    return start.size() >= 4 && start[at] == 0 && start[at + 2] == 0 && start[1 - at] != 0 &&
           start[3 - at] != 0;
  };
  if (zeros_at(1)) return Encoding::kUtf16Little;
  return zeros_at(0) ? Encoding::kUtf16Big : Encoding::kUtf8;
}

void append_utf8(std::string& text, char32_t character) {
  constexpr unsigned char kLeads[] = {0x00, 0xc0, 0xe0, 0xf0};
  int more = int(character >= 0x80) + int(character >= 0x800) + int(character >= 0x10000);
  text += static_cast<char>(kLeads[more] | character >> 6 * more);
  while (more-- > 0) text += static_cast<char>(0x80 | (character >> 6 * more & 0x3f));
}

void append_decoded(std::string& text, std::string_view bytes, Encoding encoding) {
  if (encoding == Encoding::kUtf8) {
    text += bytes;
    return;
  }
  const size_t high = encoding == Encoding::kUtf16Little ? 1 : 0;
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<unsigned char>(bytes[at + high]) << 8U |
           static_cast<unsigned char>(bytes[at + 1 - high]);
  };
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t character = unit(at);
    if (character >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;  // A pair of surrogates.
      character = 0x10000 + ((character & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(text, character);
  }
}

std::string decode(std::string_view bytes) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  std::string text;
  append_decoded(text, bytes, detect_encoding(bytes));
  while (text.starts_with(kMark)) text.erase(0, kMark.size());
  return text;
}

}  // namespace tw
