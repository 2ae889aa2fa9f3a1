// The database's records, and the doctor's report.
#include <algorithm>

#include "core/text.h"
#include "doctor/examination.h"
#include "doctor/sections.h"
#include "record_lines.h"
#include "ui/tabs.h"

namespace tw::cli {

Value database_tab(const Value& request, const Options& options) {
  constexpr size_t kMostShown = 200;
  const Settings settings = current_context(options).settings();
  const std::string search = lower(text_of(request, "search"));
  const std::vector<std::string_view> terms = words(search);
  Value shown = Value::array();
  size_t total = 0, matching = 0;
  const auto list = [&](const tuning::Database& database, const char* owner) {
    std::vector<tuning::Record> records = database.everything().records;
    std::ranges::stable_sort(records, std::greater(), &tuning::Record::written);
    total += records.size();
    for (const tuning::Record& record : records) {
      const std::string text =
          lower(concat(record.problem, " ", record.solver, " ", record.hardware));
      const auto lacks = [&](std::string_view term) {
        return text.find(term) == std::string::npos;
      };
      if (std::ranges::any_of(terms, lacks) || ++matching > kMostShown) continue;
      Value row = {{"database", owner}, {"stale", !is_current(record)}};
      add_fields(row, record);
      shown.push_back(row);
    }
  };
  list(user_database(settings), "user");
  list(system_database(settings), "system");
  return {
      {"folder", settings.db_path}, {"total", total}, {"matching", matching}, {"records", shown}};
}

Value clear_database(const Value& request, const Options& options) {
  const Settings settings = current_context(options).settings();
  return {{"deleted", delete_records(settings, member(request, "stale") == true)}};
}

Value doctor_tab(const Value& /*request*/, const Options& options) {
  Options now = options;
  now.context = current_context(options);
  const Value report = examine(now), sections = sections_of(report);
  return {{"ok", report["ok"]},
          {"findings", report["findings"]},
          {"sections", sections},
          {"markdown", as_markdown(sections)}};
}

}  // namespace tw::cli
