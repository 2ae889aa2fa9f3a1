#include "line_reader.h"

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "core/encoding.h"
#include "core/error.h"

namespace tw::cli {
namespace {

constexpr std::pair<std::string_view, std::string_view> kLookalikes[] = {
    {"\xef\xbb\xbf", ""},   {"\xff\xfe", ""},       {"\xfe\xff", ""},   // Byte-order marks
    {"\xe2\x80\x8b", ""},   {"\xc2\xa0", " "},      {"\xc3\x97", "x"},  // Spaces, and times
    {"\xe2\x80\x9c", "\""}, {"\xe2\x80\x9d", "\""}, {"\xe2\x80\x98", "'"},
    {"\xe2\x80\x99", "'"},  {"\x1a", ""},
};

bool is_plain(std::string_view text) {
  bool plain = true;
  for (const char c : text) plain &= c >= ' ' && c <= '~';
  return plain;
}

std::string clean(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] >= ' ' && text[0] <= '~') {
      result += text[0];
    } else if (text.starts_with("\x1b[")) {
      length = std::min(text.find_first_not_of("0123456789;?", 2), text.size() - 1) + 1;
    } else {
      const auto* found = std::ranges::find_if(
          kLookalikes, [&](const auto& pair) { return text.starts_with(pair.first); });
      const bool known = found != std::end(kLookalikes);
      result += known ? found->second : text.substr(0, 1);
      length = known ? found->first.size() : 1;
    }
    text.remove_prefix(length);
  }
  return result;
}

class LineSplitter {
 public:
  explicit LineSplitter(const std::function<void(const Line&)>& consume) : consume_(consume) {}

  void feed(std::string_view text) {
    while (!text.empty()) {
      const std::string_view to_feed = text.substr(0, text.find('\n'));
      for (const std::string_view piece : split(to_feed, '\r')) {
        if (piece.begin() != to_feed.begin()) end_line();
        append(piece);
      }
      if (to_feed.size() == text.size()) return;
      end_line();
      ++number_;
      text.remove_prefix(to_feed.size() + 1);
    }
  }

  void finish() {
    end_line();
    emit(false);
  }

 private:
  void append(std::string_view piece) {
    if (piece.empty()) return;
    if (line_.empty()) first_number_ = number_;
    line_ += piece;
    if (line_.size() <= kLongestLine) return;
    // The end is kept, for a command that follows a very long progress bar.
    std::string rest = line_.substr(line_.size() - kLongestLine / 2);
    line_.resize(line_.size() - rest.size());
    emit(true);
    line_ = std::move(rest);
  }

  void end_line() {
    if (line_.size() == joined_) return;
    const std::string_view text = trim(line_);
    if (!text.starts_with('#') && (text.ends_with(" \\") || text.ends_with(" `")) &&
        (text.find("conv") != std::string_view::npos || text.find('=') != std::string_view::npos)) {
      line_ = text.substr(0, text.size() - 1);
      joined_ = line_.size();
    } else {
      emit(false);
    }
  }

  void emit(bool cut_short) {
    if (!is_plain(line_)) line_ = clean(line_);
    if (!line_.empty()) consume_({line_, first_number_, cut_short});
    line_.clear();
    joined_ = 0;
  }

  const std::function<void(const Line&)>& consume_;
  std::string line_;
  size_t joined_ = 0;  // The length of the part that ended in a continuation mark.
  Index number_ = 1, first_number_ = 1;
};

}  // namespace

void read_lines(std::FILE* file, const std::function<void(const Line&)>& consume) {
  LineSplitter splitter(consume);
  std::vector<char> block(kLongestLine / 4);
  std::string text;
  Encoding encoding = Encoding::kUtf8;
  for (bool first = true; std::feof(file) == 0; first = false) {
    const std::string_view bytes(block.data(), std::fread(block.data(), 1, block.size(), file));
    if (std::ferror(file) != 0) throw invalid(std::generic_category().message(errno));
    if (first) encoding = detect_encoding(bytes);
    text.clear();
    append_decoded(text, bytes, encoding);
    if (text.find('\0') != std::string::npos) std::erase(text, '\0');
    splitter.feed(text);
  }
  splitter.finish();
}

void read_lines(std::string_view text, const std::function<void(const Line&)>& consume) {
  LineSplitter splitter(consume);
  splitter.feed(text);
  splitter.finish();
}

}  // namespace tw::cli
