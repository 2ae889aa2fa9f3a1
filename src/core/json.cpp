#include "core/json.h"

#include <cmath>

namespace tw {

Json::Json(std::string_view text) : text_("\"") {
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20) {
      text_ += "\\u00" + hex_byte(byte);
      continue;
    }
    if (c == '"' || c == '\\') text_ += '\\';
    text_ += c;
  }
  text_ += '"';
}

Json::Json(double number) : text_(std::isfinite(number) ? as_text(number) : "null") {}

Json Json::enclose(char open, const std::vector<std::string>& parts, char close) {
  Json json;
  json.text_ = open + join(parts, ",") + close;
  return json;
}

}  // namespace tw
