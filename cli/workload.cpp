#include "workload.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <set>
#include <system_error>
#include <unordered_map>

#include "core/error.h"
#include "core/os.h"
#include "find_db.h"
#include "line_reader.h"
#include "miopen_command.h"
#include "terminal.h"

namespace tw::cli {
namespace {

constexpr Index kMostReports = 1000;

// Thrown past the per-line handler, to end the reading.
struct TooManyProblems : std::exception {};

// Prose may start with "attention" too, so a field must follow.
bool is_own_line(std::string_view line) {
  const size_t gap = line.find_first_of(" \t");
  if (gap == std::string_view::npos || !is_op_name(line.substr(0, gap))) return false;
  const auto parts = words(line);
  const auto is_field = [](std::string_view word) {
    return word.find('=') != std::string_view::npos;
  };
  return is_field(parts[1]) || 2 * std::ranges::count_if(parts, is_field) >= std::ssize(parts);
}

bool exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(Path(path), ignored);
}

class Collector {
 public:
  void read_argument(const std::string& text, size_t position) {
    const std::string name = concat("argument ", position);
    if (read_stream(std::string_view(text), name) > 0) return;
    report(Status::kBadInput, concat(quote(text), " is neither a file nor a problem"));
  }

  void read_file(const std::string& path) {
    if (const os::File file = os::open_file(path, "rb")) {
      read_stream(file.get(), printable(path));
    } else {
      report(Status::kBadInput,
             concat(printable(path), ": ", std::generic_category().message(errno)));
    }
  }

  // Returns the number of lines that were meant as problems.
  Index read_stream(const auto& input, const std::string& name) {
    source_ = name;
    Index recognised = 0;
    try {
      read_lines(input, [&](const Line& line) { recognised += read_line(line) ? 1 : 0; });
    } catch (const Error& error) {
      report(Status::kBadInput, concat(name, ": ", error.what()));
    }
    return recognised;
  }

  void report(Status status, const std::string& message) {
    workload_.status = std::max(workload_.status, status);
    if (++reports_ <= kMostReports) complain(message);
  }

  Workload finish() {
    if (reports_ > kMostReports) complain(concat(reports_ - kMostReports, " more faulty lines"));
    if (workload_.jobs.empty() && workload_.status == Status::kOk) {
      report(Status::kBadInput,
             "found no problems; a line should be an MIOpenDriver command, a find-db line, or of "
             "the form 'matmul m=64 n=64 k=64'");
    }
    return std::move(workload_);
  }

 private:
  std::string place(const Line& line) const { return concat(source_, ", line ", line.number); }

  bool read_line(const Line& line) {
    const std::string_view text = trim(line.text);
    if (text.empty() || text[0] == '#') return false;
    if (const auto command = find_driver_command(text)) {
      if (command->is_convolution()) {
        add(line, concat(command->directions, command->base, " ", command->flags),
            [&] { return parse_driver_command(*command); });
      } else {
        skip_other_operation(line, command->base);
      }
    } else if (is_own_line(text)) {
      const std::string_view fields = text.substr(0, text.find('#'));
      add(line, concat(fields), [&] { return std::vector{parse_problem(fields)}; });
    } else if (const auto key = find_db_key(text)) {
      add(line, concat(*key), [&] { return std::vector{parse_find_db_key(*key)}; });
    } else {
      return false;
    }
    return true;
  }

  // A real log has as many of these as it has convolutions, and they are no fault of the user's.
  void skip_other_operation(const Line& line, std::string_view base) {
    constexpr size_t kMostKinds = 100;
    if (skipped_.size() == kMostKinds || !skipped_.insert(quote(base)).second) return;
    complain(concat(place(line), ": the driver's ", quote(base),
                    " is not supported; skipping it here and on later lines"));
  }

  template <class Parse>
  void add(const Line& line, std::string spelling, const Parse& parse) {
    auto known = spellings_.find(spelling);
    if (known == spellings_.end()) {
      std::vector<size_t> jobs;
      try {
        if (line.cut_short) throw invalid("the line is longer than ", format_bytes(kLongestLine));
        for (Problem& problem : parse()) jobs.push_back(job_for(std::move(problem), line));
      } catch (const Error& error) {
        return report(error.fault() == Fault::kInvalid ? Status::kBadInput : Status::kFailed,
                      concat(place(line), ": ", error.what()));
      }
      constexpr size_t kCacheBytes = size_t{4} << 20;
      spelling_bytes_ += spelling.size();
      if (spelling_bytes_ > kCacheBytes) {
        spellings_.clear();
        spelling_bytes_ = 0;
      }
      known = spellings_.emplace(std::move(spelling), std::move(jobs)).first;
    }
    for (const size_t job : known->second) ++workload_.jobs[job].count;
  }

  size_t job_for(Problem problem, const Line& line) {
    const auto [entry, is_new] = job_index_.emplace(text(problem), workload_.jobs.size());
    if (is_new && workload_.jobs.size() == kMostProblems) throw TooManyProblems{};
    if (is_new) workload_.jobs.push_back({std::move(problem), 0, place(line), line.number});
    return entry->second;
  }

  Workload workload_;
  std::string source_;
  std::unordered_map<std::string, size_t> job_index_;
  // Logs repeat a few commands millions of times, so recent spellings skip the parser.
  std::unordered_map<std::string, std::vector<size_t>> spellings_;
  size_t spelling_bytes_ = 0;
  std::set<std::string> skipped_;
  Index reports_ = 0;
};

}  // namespace

Workload read_workload(const std::vector<std::string>& arguments) {
  // Also of the form `run matmul m=8 n=8 k=8`, where the shell has split a problem into words.
  const auto starts_problem = [](const std::string& word) {
    return is_op_name(word) || lower(word).find("miopendriver") != std::string::npos;
  };
  const auto is_word = [](const std::string& word) { return words(word).size() == 1; };
  Collector collector;
  try {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const size_t position = i + 1;
      std::string text = arguments[i];
      const auto continues = [&] {
        if (i + 1 == arguments.size()) return false;
        const std::string& next = arguments[i + 1];
        const bool is_base = i + 1 == position && !is_op_name(text);
        return is_word(next) && next != "-" && !exists(next) && (is_base || !starts_problem(next));
      };
      if (is_word(text) && starts_problem(text) && (!exists(text) || continues())) {
        while (continues()) text += " " + arguments[++i];
      }
      if (text == "-") {
        collector.read_stream(stdin, "standard input");
      } else if (exists(text)) {
        collector.read_file(text);
      } else {
        collector.read_argument(text, position);
      }
    }
  } catch (const TooManyProblems&) {
    complain(concat("the input has more than the limit of ", kMostProblems, " distinct problems"));
    return {{}, Status::kBadInput};
  }
  return collector.finish();
}

}  // namespace tw::cli
