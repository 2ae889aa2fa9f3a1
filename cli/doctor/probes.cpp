#include "doctor/probes.h"

#include <map>

#include "commands.h"

namespace tw::cli {
namespace {

using Key = std::pair<std::string, size_t>;  // A device, and the index of a case.

class Listener {
 public:
  void hear(std::string_view line) {
    if (!line.starts_with(kProbeMark)) return;
    const Value said = Value::parse(line.substr(kProbeMark.size()), nullptr, false);
    if (member(said, "facts").is_object()) facts.update(said["facts"]);
    if (const Value& key = member(said, "start"); key.is_array()) running = key.get<Key>();
    is_done = said.contains("done");
    if (member(said, "result").is_object() && running) {
      results[*running] = said["result"];
      running.reset();
    }
  }

  Value facts = Value::object();
  bool is_done = false;
  std::optional<Key> running;
  std::map<Key, Value> results;
};

}  // namespace

std::string last_words(const Ending& ending) {
  constexpr size_t kLines = 4;
  std::vector<std::string_view> lines = split(ending.errors, '\n');
  std::erase_if(lines, [](std::string_view line) {
    return line.find_first_not_of(" \r\t^~") == std::string_view::npos;
  });
  std::string text = ending.describe();
  for (size_t i = lines.size() - std::min(lines.size(), kLines); i < lines.size(); ++i) {
    text += concat("; ", trim(lines[i]));
  }
  return text;
}

ProbeReport run_probe(const os::Command& command, Value task,
                      const std::function<bool()>& is_late) {
  const Value cases = member(task, "cases");
  ProbeReport report;
  Listener listener;
  const auto hear = [&](std::string_view line) { listener.hear(line); };
  for (;;) {
    task["skip"] = Value::array();
    for (const auto& [key, result] : listener.results)
      task["skip"].push_back({key.first, key.second});
    const Ending ending = run_child(command, json_line(task), hear, is_late);
    if (!listener.running) {
      if (!ending.went_well() || !listener.is_done) report.fault = ending;
      break;
    }
    const auto [device, index] = *std::exchange(listener.running, std::nullopt);
    listener.results[{device, index}] = {{"status", ending.stopped ? "timed_out" : "crashed"},
                                         {"reason", last_words(ending)}};
    if (ending.stopped) break;
    for (size_t i = index + 1; i < cases.size(); ++i) {
      if (cases[i]["group"] == cases[index]["group"]) listener.results[{device, i}] = {};
    }
  }

  report.facts = listener.facts;
  const Value devices =
      task.contains("device") ? Value::array({task["device"]}) : member(report.facts, "devices");
  for (const Value& device : devices) {
    for (size_t i = 0; i < cases.size(); ++i) {
      Value result = {{"device", device}};
      result.update(cases[i]);
      result["status"] = "not_run";
      const Value& heard = listener.results[{device, i}];
      if (heard.is_object()) result.update(heard);
      report.results.push_back(result);
    }
  }
  return report;
}

}  // namespace tw::cli
