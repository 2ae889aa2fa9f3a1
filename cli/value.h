// JSON, in which the command's parts pass reports to one another.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tw::cli {

using Value = nlohmann::ordered_json;

// Null if there is no such member.
inline const Value& member(const Value& object, const std::string& key) {
  static const Value none;
  return object.is_object() && object.contains(key) ? object[key] : none;
}

// Empty unless the member is a string.
inline std::string text_of(const Value& object, const std::string& key) {
  const Value& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace tw::cli
