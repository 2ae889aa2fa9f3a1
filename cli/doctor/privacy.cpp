#include "doctor/privacy.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "os.h"

namespace tw::cli {
namespace {

using Text = std::string_view;

constexpr Text kHidden = "<hidden>", kUser = "<user>";
constexpr size_t kLongestText = 4000, kShortestSecret = 6;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }
bool is_in_word(char c) { return is_alphanumeric(c) || c == '_' || c == '-'; }

bool names_a_secret(Text name) {
  const std::string word = lower(name);
  const auto has = [&](Text part) { return word.find(part) != std::string::npos; };
  return has("secret") || has("passw") || has("credential") || has("cookie") || has("apikey") ||
         has("_key") || has("-key") || word == "key" || word == "sig" ||
         (has("token") && !has("tokens") && !has("tokenizer")) || word.ends_with("auth") ||
         word.ends_with("authorization") || word.ends_with("_pass") || word.ends_with("_pwd");
}

// A key with a well-known start, a long hexadecimal number, or a long jumble.
bool looks_secret(Text word) {
  for (const Text start : {"hf_", "sk-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xox",
                           "AKIA", "ASIA", "AIza", "eyJ", "pypi-"}) {
    if (word.starts_with(start) && word.size() >= 16) return true;
  }
  for (auto run = word.begin(); run != word.end(); run += run == word.end() ? 0 : 1) {
    const Text part(run, std::find_if_not(run, word.end(), is_alphanumeric));
    run += std::ssize(part);
    if (part.size() >= 32 && part.find_first_not_of("0123456789abcdefABCDEF") == Text::npos) {
      return true;
    }
    if (part.size() >= 24 && std::ranges::count_if(part, is_digit) >= 2 &&
        std::ranges::any_of(part, is_upper) && std::ranges::any_of(part, is_lower)) {
      return true;
    }
  }
  return false;
}

// Where the value ends that follows NAME= or "name": at `at`. It is `at` if none follows.
size_t end_of_value(Text text, size_t at) {
  const size_t start = std::min(text.find_first_not_of("\"' =:", at), text.size());
  const Text between = text.substr(at, start - at);
  if (between.find_first_of("=:") == Text::npos) return at;
  const bool quoted = between.ends_with('"') || between.ends_with('\'');
  const bool has_scheme =
      text.substr(start).starts_with("Bearer ") || text.substr(start).starts_with("Basic ");
  const size_t from = has_scheme ? text.find(' ', start) + 1 : start;
  return std::min(text.find_first_of(quoted ? between.substr(between.size() - 1) : " \t\n&", from),
                  text.size());
}

std::string without_secret_words(Text text) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    if (text.substr(at).starts_with("://")) {
      const Text rest = text.substr(at + 3), authority = rest.substr(0, rest.find_first_of("/ \n"));
      const size_t sign = authority.rfind('@');
      result += sign == Text::npos ? "://" : concat("://", kHidden);
      at += 3 + (sign == Text::npos ? 0 : sign);
    } else if (is_in_word(text[at])) {
      const Text word(text.begin() + at,
                      std::find_if_not(text.begin() + at, text.end(), is_in_word));
      result += looks_secret(word) ? kHidden : word;
      at += word.size();
      const size_t end = names_a_secret(word) ? end_of_value(text, at) : at;
      if (end > at) result += concat("=", kHidden);
      at = end;
    } else {
      result += text[at++];
    }
  }
  return result;
}

// Ignores case. With `whole`, it leaves what is part of a longer word.
void replace_all(std::string& text, Text old, Text replacement, bool whole) {
  if (old.empty()) return;
  const std::string searched = lower(text), sought = lower(old);
  std::string result;
  size_t copied = 0;
  for (size_t at = searched.find(sought); at != Text::npos; at = searched.find(sought, at + 1)) {
    const size_t end = at + old.size();
    const bool joined = (at > 0 && is_alphanumeric(old[0]) && is_alphanumeric(text[at - 1])) ||
                        is_alphanumeric(text[end]);
    if (at < copied || (whole && joined)) continue;
    result.append(text, copied, at - copied).append(replacement);
    copied = end;
  }
  text = result + text.substr(copied);
}

class Censor {
 public:
  explicit Censor(const Environment& environment) {
    for (const auto& [name, value] : environment) {
      if (names_a_secret(name) && value.size() >= kShortestSecret) secrets_.push_back(value);
    }
    std::ranges::sort(secrets_, std::greater(), &std::string::size);
    while (home_.ends_with('/') || home_.ends_with('\\')) home_.pop_back();
    const Path home = home_;
    const std::string above = lower(Path(home.parent_path().filename()).string());
    if (above == "home" || above == "users") users_.push_back(Path(home.filename()).string());
  }

  void clean(Value& value) const {
    // These hold only our own words, which a user called `gpu` must not turn into riddles.
    static const std::set<std::string> own = {
        "severity", "id",     "text",    "remedy",  "status",       "library", "probe",
        "device",   "group",  "check",   "dtype",   "data",         "op",      "direction",
        "problem",  "solver", "meaning", "runtime", "capabilities", "devices", "time"};
    if (value.is_string()) value = cleaned(value.get<std::string>());
    if (!value.is_structured()) return;
    if (names_a_secret(text_of(value, "name")) && value.contains("value")) value["value"] = kHidden;
    for (const auto& [key, part] : value.items()) {
      const bool is_path = key == "library" && value.contains("runtime");
      const bool holds_objects = part.is_array() && !part.empty() && part[0].is_object();
      if (!own.contains(key) || is_path || holds_objects) clean(part);
    }
  }

 private:
  std::string cleaned(std::string text) const {
    for (const std::string& secret : secrets_) replace_all(text, secret, kHidden, false);
    text = without_secret_words(text);
    replace_all(text, home_, "~", true);
    for (const std::string& user : users_) replace_all(text, user, kUser, true);
    return text.size() > kLongestText ? text.substr(0, kLongestText) + "..." : text;
  }

  std::string home_ = os::home_folder();
  std::vector<std::string> secrets_, users_ = os::user_names();
};

}  // namespace

void hide_private_text(Value& report, const Environment& environment) {
  Censor(environment).clean(report);
}

}  // namespace tw::cli
