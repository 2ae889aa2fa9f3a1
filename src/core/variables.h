// Other libraries' environment variables that users of ROCm have set, and what each means here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tw {

// A variable of MIOpen's that stands for a setting.
struct Alias {
  std::string_view variable;
  std::string_view setting;
  // The setting's text, or nothing for a value that changes nothing. Throws an Error for a bad one.
  std::optional<std::string> (*translate)(std::string_view value, std::string_view setting);
};

// Variables that do not affect Tilewave.
struct ForeignVariables {
  std::string_view names;   // Separated by spaces. A final * stands for any ending.
  std::string_view reader;  // The library that reads them; empty if none does.
  std::string_view note;
};

std::span<const Alias> aliases();
std::span<const ForeignVariables> foreign_variables();

// These return null if there is none. An alias is not foreign.
const Alias* find_alias(std::string_view variable);
const ForeignVariables* find_foreign(std::string_view variable);

}  // namespace tw
