#include "ui/scripts.h"

#include <algorithm>

#include "core/text.h"

namespace tw::cli {
namespace {

std::string for_sh(std::string_view value) {
  return concat("'", join(split(value, '\''), R"('\'')"), "'");
}

// PowerShell also takes four typographic marks for a single quote.
std::string for_powershell(std::string_view value) {
  std::string text;
  for (const char c : value) {
    text += c;
    for (const std::string_view mark : {"'", "‘", "’", "‚", "‛"}) {
      if (text.ends_with(mark)) text += mark;
    }
  }
  return concat("'", text, "'");
}

// It goes inside set "NAME=...". Each quotation mark of its own ends the quoting, or resumes it.
std::string for_cmd(std::string_view value) {
  std::string text;
  bool quoted = true;
  for (const char c : value) {
    quoted ^= c == '"';
    if (c == '%') text += '%';
    if (!quoted && std::string_view("&|<>^()").find(c) != std::string_view::npos) text += '^';
    text += c;
  }
  return text;
}

}  // namespace

Value scripts_for(const std::map<std::string, std::optional<std::string>>& variables) {
  std::string sh, powershell, cmd;
  for (const auto& [name, value] : variables) {
    sh += value ? concat("export ", name, "=", for_sh(*value), "\n") : concat("unset ", name, "\n");
    powershell += concat("$env:", name, " = ", value ? for_powershell(*value) : "$null", "\n");
    cmd += concat("set \"", name, "=", for_cmd(value.value_or("")), "\"\r\n");
  }
  // A batch file is otherwise read in the local code page.
  if (std::ranges::any_of(cmd, [](unsigned char c) { return c >= 0x80; })) {
    cmd.insert(0, "chcp 65001 >nul\r\n");
  }
  return {{"sh", sh}, {"powershell", powershell}, {"cmd", cmd}};
}

}  // namespace tw::cli
