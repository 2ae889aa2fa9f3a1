// Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
#pragma once

#include <string>
#include <string_view>

namespace tw {

enum class Encoding { kUtf8, kUtf16Little, kUtf16Big };

// Without a mark, UTF-16 shows in the zero byte of a first character that is ASCII.
Encoding detect_encoding(std::string_view start);

void append_utf8(std::string& text, char32_t character);
// Appends the bytes as UTF-8, mark and all.
void append_decoded(std::string& text, std::string_view bytes, Encoding encoding);

// A whole file's text, as UTF-8 with no mark.
std::string decode(std::string_view bytes);

}  // namespace tw
