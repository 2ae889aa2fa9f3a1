// The tilewave command: its arguments, and its exit status.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>

#undef far  // CLI11 includes windows.h, which defines it as nothing.

#include "commands.h"
#include "core/error.h"
#include "core/log.h"
#include "gpu/discovery.h"
#include "os.h"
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
    option->group(concat(setting.group, " settings"))->type_name(upper(setting.type.name));
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    if (setting.type.name == "switch") option->expected(0)->default_str("on");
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

// A switch needs no value, so the parser would take the `off` of `--self_check off` for a problem.
// It wants the words last first.
Words with_switches_joined(const Words& given) {
  const auto is_switch = [](std::string word) {
    std::replace(word.begin() + std::min<size_t>(2, word.size()), word.end(), '-', '_');
    return std::ranges::any_of(setting_registry(), [&](const Setting& setting) {
      return setting.type.name == "switch" && word == concat("--", setting.name);
    });
  };
  Words joined;
  for (const std::string& word : given) {
    if (!joined.empty() && find_switch(word) && is_switch(joined.back())) {
      joined.back() += "=" + word;
    } else {
      joined.push_back(word);
    }
  }
  return {joined.rbegin(), joined.rend()};
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tilewave " TW_VERSION_TEXT);
    app_.require_subcommand(1);
    app_.allow_windows_style_options(false);  // A path may start with a slash.
    add_settings(app_, options_.context);

    add_for_problems("run", "Run problems, check them and time them", run)
        ->add_option("--repeats", options_.repeats, "Timed runs of each problem")
        ->check(CLI::Range(1, 1'000'000));
    add_for_problems("explain", "Show which solver would run, and why", explain);
    add_for_problems("tune", "Time each problem's candidates, and store the fastest", tune);
    add_without_words("info", "Show the build, devices, solvers and settings", info);
    add_doctor_flags(add_without_words(
        "doctor", "Test Tilewave, PyTorch and xFormers here, and print a report", doctor));
    add_without_words("probe", "The doctor's child process", probe)->group("");
    add_doctor_flags(add_without_words("ui", "Serve the settings page to this machine", ui))
        ->add_option("--port", options_.port, "By default, any that is free")
        ->check(CLI::Range(0, 65535));

    CLI::App& db = *app_.add_subcommand("db", "Manage the tuning database")->require_subcommand(1);
    add_settings(db, options_.context);
    db.add_flag("--json", options_.json, "Print JSON Lines");
    add(db, "list", "Show the records", db_list);
    add(db, "export", "Write the user's records as JSON Lines", db_export)
        ->add_option("file", words_, "Standard output if there is none")
        ->expected(0, 1);
    add(db, "import", "Add records, unless newer ones are stored", db_import)
        ->add_option("files", words_, "Exports, .sqlite files, or - for standard input")
        ->required();
    add(db, "clean", "Delete the user's records, and the self-check's verdicts", db_clean)
        ->add_flag("--stale", options_.stale, "Only records of solvers that this build lacks");

    CLI::App& config =
        *app_.add_subcommand("config", "Show and change the settings")->require_subcommand(1);
    config.add_flag("--json", options_.json, "Print JSON Lines");
    const auto add_for_setting = [&](const char* name, const char* help, Command command,
                                     int most) {
      add(config, name, help, std::move(command))
          ->add_option("setting", words_, most == 1 ? "Its name" : "Its name, and a value")
          ->required()
          ->expected(1, most);
    };
    add(config, "list", "Show each setting's value, and where it came from", config_list);
    add_for_setting("get", "The same for one setting", config_get, 1);
    add_for_setting("set", "Write a setting to the config file", config_set, 2);
    add_for_setting("unset", "Remove a setting from the config file", config_unset, 1);
    add(config, "reference", "Describe every setting and variable, in Markdown", config_reference);
  }

  Status dispatch(const Words& arguments) {
    try {
      app_.parse(with_switches_joined(arguments));
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? Status::kOk : Status::kBadInput;
    }
    // The doctor has them among its findings, without the user's name.
    if (!app_.got_subcommand("doctor")) options_.context.give_warnings();
    return chosen_(words_, options_);
  }

 private:
  using Command = std::function<Status(const Words&, const Options&)>;

  CLI::App* add(CLI::App& parent, const char* name, const char* help, Command command) {
    CLI::App* added = parent.add_subcommand(name, help);
    added->add_flag("--json", options_.json, "Print JSON Lines");
    add_settings(*added, options_.context);
    return added->callback([this, command = std::move(command)] { chosen_ = command; });
  }

  CLI::App* add_without_words(const char* name, const char* help,
                              Status (*command)(const Options&)) {
    return add(app_, name, help,
               [command](const Words&, const Options& options) { return command(options); });
  }

  CLI::App* add_doctor_flags(CLI::App* command) {
    command->add_option("--python", options_.python, "The Python whose packages the doctor tests");
    command->add_option("--seconds", options_.seconds, "The time limit of the doctor's probes")
        ->check(CLI::Range(1, 3600))
        ->capture_default_str();
    return command;
  }

  CLI::App* add_for_problems(const char* name, const char* help,
                             Status (*command)(const Workload&, const Options&)) {
    CLI::App* added = add(app_, name, help, [command](const Words& inputs, Options options) {
      resolve_device(options.context);
      return command(read_workload(inputs), options);
    });
    added->add_option("problems", words_, "Problem lines, log files, or - for standard input")
        ->required();
    return added;
  }

  CLI::App app_{"Runs, explains and tunes convolution, attention and matrix problems.", "tilewave"};
  Options options_;
  Words words_;
  Command chosen_;
};

}  // namespace
}  // namespace tw::cli

int main(int argc, char** argv) {
  using tw::cli::Status;
  Status status = Status::kFailed;
  try {
    status = tw::cli::CommandLine().dispatch(tw::os::start_command(argc, argv));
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
