// The tilewave command: its arguments, and its exit status.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "commands.h"
#include "core/error.h"
#include "core/log.h"
#include "gpu/discovery.h"
#include "terminal.h"

namespace tw::cli {
namespace {

// Each setting is a flag, spelled with underscores or with hyphens.
void add_settings(CLI::App& app, Context& context) {
  for (const Setting& setting : setting_registry()) {
    std::string hyphenated(setting.name);
    std::ranges::replace(hyphenated, '_', '-');
    std::string names = concat("--", setting.name);
    if (hyphenated != setting.name) names += concat(",--", hyphenated);
    const auto set = [&](const CLI::results_t& values) {
      context.set(setting.name, values.back());
      return true;
    };
    CLI::Option* option = app.add_option(names, CLI::callback_t(set), concat(setting.help));
    option->group(concat(setting.group, " settings"))->type_name(upper(setting.type));
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    if (setting.type == "switch") option->expected(0)->default_str("on");
  }
}

// The command has no tensors to go by, so `auto` means the first GPU that this build can use.
void resolve_device(Context& context) {
  if (context.settings().device != "auto") return;
  for (const auto& device : gpu::discover().devices) {
    const std::string name = concat("gpu:", device->index()), reason = device->why_unusable();
    if (reason.empty()) return context.set("device", name);
    warn_once(context.settings(), concat(name, " is not used: ", reason));
  }
}

Status dispatch(int argc, char** argv) {
  Options options;
  std::vector<std::string> inputs;
  CLI::App app("Runs and explains convolution, attention and matrix problems.", "tilewave");
  app.set_version_flag("--version", "tilewave " TW_VERSION_TEXT);
  app.require_subcommand(1);
  add_settings(app, options.context);

  CLI::App* run_command = app.add_subcommand("run", "Run problems, check them and time them");
  CLI::App* explain_command = app.add_subcommand("explain", "Show which solver would run, and why");
  CLI::App* info_command =
      app.add_subcommand("info", "Show the build, devices, solvers and settings");
  for (CLI::App* command : {run_command, explain_command, info_command}) {
    command->add_flag("--json", options.json, "Print JSON Lines");
    add_settings(*command, options.context);
    if (command == info_command) continue;
    command->add_option("problems", inputs, "Problem lines, log files, or - for standard input")
        ->required();
  }
  run_command->add_option("--repeats", options.repeats, "Timed runs of each problem")
      ->check(CLI::Range(1, 1'000'000));

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Status::kOk : Status::kBadInput;
  }
  if (*info_command) return info(options);
  resolve_device(options.context);
  return (*run_command ? run : explain)(read_workload(inputs), options);
}

}  // namespace
}  // namespace tw::cli

int main(int argc, char** argv) {
  using tw::cli::Status;
  Status status = Status::kFailed;
  try {
    status = tw::cli::dispatch(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw std::runtime_error("cannot write to standard output");
    }
  } catch (const tw::Error& error) {
    tw::cli::complain(error.what());
    status = error.fault() == tw::Fault::kInvalid ? Status::kBadInput : Status::kFailed;
  } catch (const std::exception& error) {
    tw::cli::complain(error.what());
    status = Status::kFailed;
  }
  return static_cast<int>(status);
}
