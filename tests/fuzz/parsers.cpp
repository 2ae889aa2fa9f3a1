// libFuzzer's entry to the parser that FUZZED_PARSER names. Each may refuse its input, but what it
// accepts must print to something that reads back the same.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/config_file.h"
#include "core/error.h"
#include "record_lines.h"
#include "tuning/similarity.h"
#include "workload.h"

namespace tw {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void fuzz_problems(std::string_view bytes) {
  static const int file = memfd_create("log", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) >= 0);
  for (const cli::Job& job : cli::read_workload({concat("/proc/self/fd/", file)}).jobs) {
    const std::string line = text(job.problem);
    const Problem again = parse_problem(line);
    require(text(again) == line);
    require(tuning::Outline(again).kind == tuning::Outline(job.problem).kind);
  }
}

// The values in the file, by setting.
std::vector<std::string> values_except(const ConfigFile& file, const Setting& left_out) {
  std::vector<std::string> values;
  for (const ConfigFile::Entry& entry : file.entries()) {
    if (!entry.setting || entry.setting == &left_out) continue;
    values.push_back(concat(entry.setting->name, "=", entry.value));
  }
  return values;
}

void fuzz_config(std::string_view bytes) {
  ConfigFile file(bytes);
  for (const ConfigFile::Entry& entry : file.entries()) {
    if (!entry.setting) continue;
    Settings first, second;
    try {
      entry.setting->parse(first, entry.value);
    } catch (const Error&) {
      continue;
    }
    ConfigFile fresh("");
    fresh.set(*entry.setting, entry.value);
    entry.setting->parse(second, fresh.entries().at(0).value);
    require(entry.setting->print(first) == entry.setting->print(second));
  }
  const Setting& threads = find_setting("threads");
  const auto others = values_except(file, threads);
  file.set(threads, "3");
  require(std::ranges::count(file.entries(), &threads, &ConfigFile::Entry::setting) == 1);
  require(values_except(file, threads) == others);
}

void fuzz_import(std::string_view bytes) {
  tuning::Record record;
  try {
    record = cli::parse_record(bytes);
  } catch (const Error&) {
    return;
  }
  nlohmann::ordered_json json;
  cli::add_fields(json, record);
  require(cli::parse_record(json.dump()) == record);
}

}  // namespace
}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const char* const given = std::getenv("FUZZED_PARSER");
  const std::string_view parser = given ? given : "", bytes(data, size);
  if (parser == "config") {
    tw::fuzz_config(bytes);
  } else if (parser == "import") {
    tw::fuzz_import(bytes);
  } else {
    tw::fuzz_problems(bytes);
  }
  return 0;
}
