// The settings and the host's thread pool: everything besides the problem that shapes a plan.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/settings.h"
#include "cpu/solvers.h"

namespace tw {

class ConfigFile;

// Where a setting's value comes from. Each overrides those before it.
enum class Layer { kDefault, kConfig, kAlias, kEnvironment, kCall };
std::string_view name(Layer layer);

struct Assignment {
  const Setting* setting;
  std::string value;
  Layer layer;
  std::string source;  // The variable, or the file and line.
};

class Context {
 public:
  // Reads the config file and the environment. What is wrong in them is ignored.
  Context();
  // The same, with `file` in place of what the config file holds.
  explicit Context(const ConfigFile& file);
  // Warns of that, once. It waits until the caller has had its say on log_level and the aliases.
  void give_warnings() const;
  std::vector<std::string> warnings() const;

  // Throws an Error that names the setting and its choices, and then changes nothing.
  void set(std::string_view name, std::string_view value);
  const Settings& settings() const { return settings_; }
  // What gives the setting its value: one assignment, except that aliases add to `disable`.
  std::vector<Assignment> origins(std::string_view name) const;

  void set_host_pool(const cpu::HostPool& pool) { host_pool_ = pool; }
  cpu::Device cpu() const;

  // The stream on which plans for a GPU's tensors are about to run.
  void set_stream(void* stream) { stream_ = stream; }
  void* stream() const { return stream_; }

 private:
  struct Warning {
    Layer layer;
    std::string message;
  };

  void read_config_file(const ConfigFile& file);
  void read_environment();
  void try_to_add(Assignment assignment);
  void resolve();

  std::vector<Assignment> assignments_;  // In the order of their layers.
  std::vector<Warning> warnings_;
  Settings settings_;
  cpu::HostPool host_pool_;
  void* stream_ = nullptr;
};

// Throws an Error that names the setting and its choices if it cannot take the value.
void check_value(const Setting& setting, std::string_view value);

}  // namespace tw
