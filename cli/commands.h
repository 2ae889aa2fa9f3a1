// The subcommands.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "select/selection.h"
#include "status.h"
#include "workload.h"

namespace tw::cli {

struct Options {
  Context context;
  bool json = false;
  int repeats = 0;     // 0 chooses by the time that a run takes.
  bool stale = false;  // For db_clean.
  std::string python;  // For the doctor. Empty takes the usual one.
  int seconds = 25;    // That its probes may take.
  int port = 0;        // For ui.
};

using Words = std::vector<std::string>;

Status run(const Workload& workload, const Options& options);
Status explain(const Workload& workload, const Options& options);
Status tune(const Workload& workload, const Options& options);
Status info(const Options& options);
Status doctor(const Options& options);
Status probe(const Options& options);
Status ui(const Options& options);

// These take the words that follow the subcommand.
Status db_list(const Words& none, const Options& options);
Status db_export(const Words& file, const Options& options);
Status db_import(const Words& files, const Options& options);
Status db_clean(const Words& none, const Options& options);

Status config_list(const Words& none, const Options& options);
Status config_get(const Words& name, const Options& options);
Status config_set(const Words& name_and_value, const Options& options);
Status config_unset(const Words& name, const Options& options);
Status config_reference(const Words& none, const Options& options);

// What the subcommands share with the doctor and the page.
nlohmann::ordered_json describe_cpu(const cpu::Device& device);
nlohmann::ordered_json describe_gpus();
size_t delete_records(const Settings& settings, bool only_stale);
std::string origin(const Setting& setting, const Context& context);
// What a variable of the environment means to Tilewave. Empty if it is of no concern.
std::string meaning(std::string_view variable, const Settings& settings);
using ConfigEdit = std::function<bool(ConfigFile&)>;  // Says whether there is anything to write.
void edit_config_file(std::string_view what, const ConfigEdit& change);

// The library's record, with what the log adds to it.
nlohmann::ordered_json job_record(const Job& job, const Selection& selection);
std::string json_line(const nlohmann::ordered_json& record);
void print_json_line(const nlohmann::ordered_json& record);

}  // namespace tw::cli
