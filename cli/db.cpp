// tilewave db: lists, exports, imports and deletes the tuning database's records.
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "line_reader.h"
#include "record_lines.h"
#include "select/report.h"
#include "terminal.h"

namespace tw::cli {
namespace {

using nlohmann::ordered_json;
using tuning::Record;

constexpr size_t kMostImported = 200'000;

ordered_json as_json(const Record& record) {
  ordered_json json;
  try {
    json = ordered_json::parse(describe(parse_problem(record.problem)).finish().text());
  } catch (const Error&) {
    json["op"] = record.problem.substr(0, record.problem.find(' '));  // Of a later release.
  }
  add_fields(json, record);
  return json;
}

void print_count(std::string_view action, size_t count, const Options& options) {
  if (options.json) return print_json_line({{concat(action), count}});
  fmt::print("{} record{} {}\n", count, count == 1 ? "" : "s", action);
}

class Importer {
 public:
  void read(const std::string& path) {
    const std::string name = path == "-" ? "standard input" : printable(path);
    try {
      if (path == "-") return read_stream(stdin, name);
      if (path.ends_with(".sqlite")) return read_database(path);
      const os::File file = os::open_file(path, "rb");
      if (!file) throw invalid(std::generic_category().message(errno));
      read_stream(file.get(), name);
    } catch (const Error& error) {
      report(concat(name, ": ", error.what()));
    }
  }

  std::vector<Record> records;
  Status status = Status::kOk;

 private:
  void report(const std::string& message) {
    constexpr int kMostReports = 100;
    status = Status::kBadInput;
    if (++reports_ <= kMostReports) complain(message);
  }

  void add(Record record) {
    if (records.size() == kMostImported) {
      throw std::length_error(
          concat("the input has more than the limit of ", kMostImported, " records"));
    }
    records.push_back(std::move(record));
  }

  void read_database(const Path& path) {
    for (Record& record : tuning::DatabaseFile(path).everything().records) add(std::move(record));
  }

  // Lines that do not start as JSON does are a terminal's or an editor's additions.
  void read_stream(std::FILE* file, const std::string& name) {
    bool has_text = false, has_json = false;
    read_lines(file, [&](const Line& line) {
      const std::string_view text = trim(line.text);
      has_text |= !text.empty() && !text.starts_with('#');
      if (!text.starts_with('{')) return;
      has_json = true;
      try {
        if (line.cut_short) throw invalid("the line is longer than ", format_bytes(kLongestLine));
        add(parse_record(text));
      } catch (const Error& error) {
        report(concat(name, ", line ", line.number, ": ", error.what()));
      }
    });
    if (has_text && !has_json) throw invalid("has no records, as `tilewave db export` writes them");
  }

  int reports_ = 0;
};

}  // namespace

Status db_list(const Words& /*none*/, const Options& options) {
  constexpr std::string_view kRow = "{:<7} {:>10}  {:<18} {:<28} {}{}\n";
  const Settings& settings = options.context.settings();
  size_t count = 0;
  std::string hardware;
  const auto list = [&](const tuning::Database& database, const char* owner) {
    const tuning::Contents contents = database.everything();
    count += contents.records.size();
    for (const Record& record : contents.records) {
      if (options.json) {
        ordered_json json = as_json(record);
        json["database"] = owner;
        json["stale"] = !is_current(record);
        print_json_line(json);
        continue;
      }
      if (std::exchange(hardware, record.hardware) != record.hardware) {
        fmt::print("{}\n", printable(hardware));
        fmt::print(kRow, "", "ms", "solver", "configuration", "problem", "");
      }
      fmt::print(kRow, is_current(record) ? owner : "stale", fmt::format("{:.3f}", record.ms),
                 printable(record.solver), printable(record.configuration),
                 printable(record.problem),
                 record.limits.empty() ? "" : concat("  (", printable(record.limits), ")"));
    }
    for (const tuning::Verdict& verdict : contents.verdicts) {
      if (options.json || verdict.fault.empty()) continue;
      fmt::print("{}\n", printable(concat("Set aside on ", verdict.hardware, " with ",
                                          verdict.software, ": ", verdict.kernels)));
    }
  };
  list(user_database(settings), "user");
  list(system_database(settings), "system");
  if (options.json) return Status::kOk;
  fmt::print("{} record{}; the user's are in {}\n", count, count == 1 ? "" : "s",
             printable(settings.db_path));
  return Status::kOk;
}

Status db_export(const Words& file, const Options& options) {
  const std::vector<Record> records =
      user_database(options.context.settings()).everything().records;
  std::string lines;
  for (const Record& record : records) lines += json_line(as_json(record));
  if (file.empty() || file[0] == "-") {
    fmt::print("{}", lines);
  } else {
    write_atomically(file[0], lines);
    print_count("exported", records.size(), options);
  }
  return Status::kOk;
}

Status db_import(const Words& files, const Options& options) {
  Importer importer;
  try {
    for (const std::string& file : files) importer.read(file);
  } catch (const std::length_error& error) {
    throw invalid(error.what());
  }
  if (!importer.records.empty()) {
    user_database(options.context.settings()).rewrite([&](tuning::Contents& all) {
      all.append({importer.records});
    });
  }
  print_count("imported", importer.records.size(), options);
  return importer.status;
}

size_t delete_records(const Settings& settings, bool only_stale) {
  size_t count = 0;
  user_database(settings).rewrite([&](tuning::Contents& all) {
    count = std::erase_if(all.records,
                          [&](const Record& record) { return !only_stale || !is_current(record); });
    if (!only_stale) all.verdicts.clear();
  });
  return count;
}

Status db_clean(const Words& /*none*/, const Options& options) {
  print_count("deleted", delete_records(options.context.settings(), options.stale), options);
  return Status::kOk;
}

}  // namespace tw::cli
