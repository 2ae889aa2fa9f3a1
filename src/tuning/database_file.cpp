#include "tuning/database_file.h"

#include <type_traits>

namespace tw::tuning {
namespace {

// Joins describe(name, member) over a table's columns.
template <class Entry>
std::string for_columns(const auto& describe) {
  std::vector<std::string> parts;
  const Entry entry;
  Entry::for_each_field(entry, [&](const char* name, const auto& member) {
    parts.push_back(describe(name, member));
  });
  return join(parts, ", ");
}

template <class Entry>
void write_table(sqlite::Connection& file, const std::vector<Entry>& entries) {
  const std::string columns = for_columns<Entry>([]<class T>(const char* name, const T&) {
    return concat(name, std::is_integral_v<T>         ? " INTEGER"
                        : std::is_floating_point_v<T> ? " REAL"
                                                      : " TEXT");
  });
  file.run(concat("CREATE TABLE ", Entry::kTable, " (", columns, ")"));
  const std::string insert =
      concat("INSERT INTO ", Entry::kTable, " VALUES (",
             for_columns<Entry>([](const char*, const auto&) { return "?"; }), ")");
  for (const Entry& entry : entries) {
    std::vector<sqlite::Value> values;
    Entry::for_each_field(entry,
                          [&](const char*, const auto& member) { values.emplace_back(member); });
    file.run(insert, values);
  }
}

template <class Entry>
std::vector<Entry> select(sqlite::Connection& file, std::string_view condition = "1",
                          const std::vector<sqlite::Value>& parameters = {}) {
  const std::string columns =
      for_columns<Entry>([](const char* name, const auto&) { return name; });
  std::vector<Entry> entries;
  file.run(concat("SELECT ", columns, " FROM ", Entry::kTable, " WHERE ", condition), parameters,
           [&](sqlite::Row row) {
             Entry::for_each_field(entries.emplace_back(),
                                   [&](const char*, auto& member) { row.read(member); });
           });
  return entries;
}

}  // namespace

void DatabaseFile::write(const Path& path, const Contents& contents) {
  sqlite::Connection file(path, sqlite::Connection::Access::kWriteOnce);
  file.run("BEGIN");
  file.run(concat("PRAGMA user_version = ", kSchemaVersion));
  write_table(file, contents.records);
  write_table(file, contents.verdicts);
  file.run("CREATE INDEX by_problem ON records (problem)");
  file.run("CREATE INDEX by_kind ON records (kind, flops)");
  file.run("COMMIT");
}

DatabaseFile::DatabaseFile(const Path& path)
    : connection_(path, sqlite::Connection::Access::kRead) {
  Index version = 0;
  connection_.run("PRAGMA user_version", {}, [&](sqlite::Row row) { row.read(version); });
  if (version < 1) throw sqlite::Damage("it has no schema version");
  if (version > kSchemaVersion) {
    throw unsupported("it is from a newer Tilewave, with schema version ", version);
  }
}

Contents DatabaseFile::records_near(const std::string& hardware, const std::string& problem,
                                    const Outline& outline) {
  return {select<Record>(connection_,
                         "hardware = ? AND (problem = ? OR (kind = ? AND flops BETWEEN ? AND ?))",
                         {hardware, problem, outline.kind, outline.flops / Outline::kMostFlopsRatio,
                          outline.flops * Outline::kMostFlopsRatio})};
}

Contents DatabaseFile::verdicts(const std::string& hardware, const std::string& software) {
  return {{}, select<Verdict>(connection_, "hardware = ? AND software = ?", {hardware, software})};
}

// A merge deletes the file afterwards, and some damage only hides rows.
Contents DatabaseFile::everything() {
  connection_.run("PRAGMA quick_check(1)", {}, [](sqlite::Row row) {
    std::string result;
    row.read(result);
    if (result != "ok") throw sqlite::Damage("it fails SQLite's check");
  });
  return {select<Record>(connection_), select<Verdict>(connection_)};
}

}  // namespace tw::tuning
