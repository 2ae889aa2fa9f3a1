// Just enough JSON output for the library's records, so that it needs no dependency.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/text.h"

namespace tw {

class Json {
 public:
  Json() = default;  // null
  explicit Json(std::string_view text);
  explicit Json(double number);
  explicit Json(std::integral auto number) : text_(as_text(number)) {}

  template <class Item>
  static Json array(const std::vector<Item>& items) {
    std::vector<std::string> texts;
    texts.reserve(items.size());
    for (const Item& item : items) texts.push_back(Json(item).text());
    return enclose('[', texts, ']');
  }

  const std::string& text() const { return text_; }

 private:
  friend class JsonObject;
  static Json enclose(char open, const std::vector<std::string>& parts, char close);

  std::string text_ = "null";
};

class JsonObject {
 public:
  template <class Value>
  void add(std::string_view key, const Value& value) {
    members_.push_back(concat(Json(key).text(), ":", Json(value).text()));
  }
  Json finish() const { return Json::enclose('{', members_, '}'); }

 private:
  std::vector<std::string> members_;
};

}  // namespace tw
