// The settings and the host's thread pool: everything besides the problem that shapes a plan.
#pragma once

#include <string_view>

#include "core/settings.h"
#include "cpu/solvers.h"

namespace tw {

class Context {
 public:
  // The defaults, overridden by TILEWAVE_* variables. A bad variable warns once and is ignored.
  Context();

  // Throws an Error that names the setting and its choices, and then changes nothing.
  void set(std::string_view name, std::string_view value);
  const Settings& settings() const { return settings_; }

  void set_host_pool(const cpu::HostPool& pool) { host_pool_ = pool; }
  cpu::Device cpu() const;

 private:
  Settings settings_;
  cpu::HostPool host_pool_;
};

}  // namespace tw
