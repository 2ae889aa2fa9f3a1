// The types of setting. Each template takes the member of Settings that holds the value.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "core/error.h"
#include "core/files.h"
#include "core/settings.h"

namespace tw::setting_types {

using Text = std::string_view;

inline std::string keyword(Text text) { return lower(trim(text)); }

template <auto Member>
std::string print_plainly(const Settings& s) {
  return as_text(s.*Member);
}

template <auto Member>
constexpr SettingType kSwitch = {
    "switch", [](Settings& s, Text text, Text what) { s.*Member = parse_switch(trim(text), what); },
    [](const Settings& s) { return concat(s.*Member ? "on" : "off"); }};

template <auto Member>
constexpr SettingType kSwitchOrAuto = {
    "choice",
    [](Settings& s, Text text, Text what) {
      const std::optional<bool> value = find_switch(trim(text));
      if (!value && keyword(text) != "auto") {
        throw invalid(what, ": ", quote(text), " is not one of auto, on, off");
      }
      s.*Member = value;
    },
    [](const Settings& s) {
      return concat(!(s.*Member) ? "auto" : *(s.*Member) ? "on" : "off");
    },
    [] { return std::vector<Text>{"auto", "on", "off"}; }};

// An enumeration, whose values index `Names`. If it starts at 1, the numbers may be given too.
template <auto Member, const auto& Names>
constexpr SettingType kChoice = {
    "choice",
    [](Settings& s, Text text, Text what) {
      const bool numbered = Names[0].empty();
      std::string word = keyword(text);
      std::ranges::replace(word, '-', '_');
      std::vector<std::string> choices;
      for (size_t i = 0; i < Names.size(); ++i) {
        if (Names[i].empty()) continue;
        if (word == Names[i] || (numbered && word == as_text(i))) {
          s.*Member = static_cast<std::remove_reference_t<decltype(s.*Member)>>(i);
          return;
        }
        choices.push_back(concat(Names[i], numbered ? concat(" (", i, ")") : ""));
      }
      throw invalid(what, ": ", quote(text), " is not one of ", join(choices, ", "));
    },
    [](const Settings& s) { return concat(Names[static_cast<size_t>(s.*Member)]); },
    [] {
      std::vector<Text> names(Names.begin(), Names.end());
      std::erase(names, "");
      return names;
    }};

// A count of bytes, with an optional binary unit: 4096, 64K, 256MiB, 1 GB.
inline Index parse_bytes(Text text, Text what) {
  const std::string word = keyword(text);
  const size_t digits = std::min(word.find_first_not_of("0123456789"), word.size());
  const Text unit = trim(Text(word).substr(digits));
  int shift = 0;
  for (const Text prefix : {"", "k", "m", "g", "t"}) {
    if (digits > 0 && (unit == prefix || unit == concat(prefix, "b") ||
                       (shift > 0 && unit == concat(prefix, "ib")))) {
      const Index count = parse_integer(word.substr(0, digits), what);
      if (count > (INT64_MAX >> shift)) break;
      return count << shift;
    }
    shift += 10;
  }
  throw invalid(what, ": ", quote(text), " is not a size such as 0, 4096 or 256MiB");
}

template <auto Member>
constexpr SettingType kBytes = {
    "bytes", [](Settings& s, Text text, Text what) { s.*Member = parse_bytes(text, what); },
    print_plainly<Member>};

template <auto Member>
constexpr SettingType kSeconds = {"number",
                                  [](Settings& s, Text text, Text what) {
                                    constexpr Index kDay = 86400;
                                    const double seconds = parse_real(trim(text), what);
                                    if (std::isnan(seconds) || seconds < 0 || seconds > kDay) {
                                      throw invalid(what, ": ", quote(text),
                                                    " is not between 0 and ", kDay, " seconds");
                                    }
                                    s.*Member = seconds;
                                  },
                                  print_plainly<Member>};

template <auto Member>
constexpr SettingType kList = {"list",
                               [](Settings& s, Text text, Text /*what*/) {
                                 std::string list = lower(text);
                                 std::ranges::replace_if(
                                     list, [](char c) { return c == ',' || c == ';'; }, ' ');
                                 (s.*Member).clear();
                                 for (const Text word : words(list)) {
                                   if (std::ranges::count(s.*Member, word) == 0)
                                     (s.*Member).emplace_back(word);
                                 }
                               },
                               [](const Settings& s) { return join(s.*Member, ","); }};

// An empty path stands for what `Otherwise` returns, if there is such a function.
template <auto Member, std::string (*Otherwise)() = nullptr>
constexpr SettingType kPath = {
    "path",
    [](Settings& s, Text text, Text what) {
      if (text.find('\0') != Text::npos) throw invalid(what, ": contains a null character");
      if (!can_name_a_file(text)) throw invalid(what, ": ", quote(text), " is not UTF-8");
      const bool at_home = text.starts_with("~/") || (os::kIsWindows && text.starts_with("~\\"));
      s.*Member = at_home ? concat(os::home_folder(), text.substr(1)) : concat(text);
      if constexpr (Otherwise != nullptr) {
        if (text.empty()) s.*Member = Otherwise();
      }
    },
    print_plainly<Member>};

}  // namespace tw::setting_types
