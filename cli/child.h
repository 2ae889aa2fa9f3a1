// Work that may crash or hang runs in a child process, which is watched.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "os/process.h"
#include "select/context.h"

namespace tw::cli {

// After this, Ctrl-C ends the children and sets interruption(), so that their folders are removed.
void catch_interrupts();
int interruption();  // The signal, or 0.

// A temporary folder that only this user can read.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  Path operator/(const std::string& name) const { return folder_ / name; }
  Path write(const std::string& name, std::string_view bytes) const;

 private:
  Path folder_;
};

struct Ending {
  os::Exit exit{};
  bool stopped = false;  // We ended it.
  std::string errors{};  // The last of its standard error.

  bool went_well() const { return !stopped && exit.status == 0; }
  std::string describe() const;
};

// Hands on each line of output as it comes, until the child ends or `should_stop` says so.
Ending run_child(const os::Command& command, std::string_view input,
                 const std::function<void(std::string_view)>& consume,
                 const std::function<bool()>& should_stop);

// This program with these arguments, and the settings that were given to it as flags.
os::Command own_command(const std::vector<std::string>& arguments, const Context& context);

}  // namespace tw::cli
