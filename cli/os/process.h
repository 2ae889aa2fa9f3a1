// Other programs, started with their standard streams on files.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/os.h"

namespace tw::os {

struct Command {
  std::vector<std::string> words;  // The first is the program's path.
  // Changes to this process's environment. An empty value removes the variable.
  std::map<std::string, std::string> variables{};
};

struct Exit {
  int status = 0;
  std::string crash{};  // The signal or exception that ended it, if one did.
};

// Ends the program, and those that it started, when it is destroyed.
class Process {
 public:
  // Throws an Error if it cannot start.
  Process(const Command& command, const Path& input, const Path& output, const Path& errors);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  std::optional<Exit> ended() const;

 private:
  std::intptr_t process_ = 0, group_ = 0;
};

// A name with no folder is sought on the PATH. Empty if there is no such program.
Path find_program(const std::string& name);

}  // namespace tw::os
