#include "ui/tuning_job.h"

#include "child.h"
#include "core/error.h"
#include "ui/http.h"
#include "ui/tabs.h"

namespace tw::cli {
namespace {

constexpr size_t kMostShown = 1000;

std::string without_prefixes(const std::string& errors) {
  std::vector<std::string_view> lines = split(errors, '\n');
  for (std::string_view& line : lines) {
    for (const std::string_view prefix : {"tilewave: ", "standard input, "}) {
      if (line.starts_with(prefix)) line.remove_prefix(prefix.size());
    }
  }
  return join(lines, "\n");
}

}  // namespace

Value TuningJob::start(const Value& request, const Options& options) {
  const std::string text = text_of(request, "text");
  if (trim(text).empty()) throw invalid("there is no problem or log to tune");
  Context context = options.context;
  if (member(request, "again") == true) context.set("find_enforce", "db_update");
  const std::lock_guard lock(mutex_);
  if (state_ == "running") throw Refusal(409, "a search is already running");
  state_ = "running";
  messages_.clear();
  problems_.clear();
  results_.clear();
  cancelled_ = false;
  worker_ = std::async(std::launch::async, [this, text, context] { run(text, context); });
  return {{"state", state_}};
}

void TuningJob::run(const std::string& text, const Context& context) {
  bool too_many = false;
  const auto step = [&](const char* command, const auto& keep) {
    const auto consume = [&](std::string_view line) {
      const Value record = Value::parse(line, nullptr, false);
      const std::lock_guard lock(mutex_);
      if (record.is_object()) keep(record);
    };
    return run_child(own_command({command, "--json", "-"}, context), text, consume,
                     [&] { return cancelled_ || too_many; });
  };
  Ending ending;
  try {
    size_t count = 0;
    ending = step("explain", [&](const Value& record) {
      too_many = ++count > kMostShown;
      if (!too_many) problems_.push_back(text_of(record, "problem"));
    });
    if (too_many) {
      throw invalid("the page tunes at most ", kMostShown, " problems; use tilewave tune for more");
    }
    if (count > 0 && !cancelled_) {
      ending = step("tune", [&](const Value& record) { results_.push_back(record); });
    }
  } catch (const std::exception& error) {
    ending = {.exit = {1}, .errors = error.what()};
  }
  const std::lock_guard lock(mutex_);
  state_ = cancelled_ ? "cancelled" : ending.went_well() ? "done" : "failed";
  messages_ = without_prefixes(ending.errors);
  if (!ending.exit.crash.empty())
    messages_ += concat("\nThe search ended with ", ending.describe());
}

Value TuningJob::progress(const Value& request) {
  const Value& given = member(request, "from");
  const std::lock_guard lock(mutex_);
  const size_t done = results_.size();
  const size_t from = given.is_number_unsigned() ? std::min(given.get<size_t>(), done) : 0;
  return {{"state", state_},
          {"total", problems_.size()},
          {"current", done < problems_.size() ? problems_[done] : ""},
          {"results", std::vector(results_.begin() + Index(from), results_.end())},
          {"messages", messages_}};
}

Value TuningJob::cancel() {
  cancelled_ = true;
  return Value::object();
}

}  // namespace tw::cli
