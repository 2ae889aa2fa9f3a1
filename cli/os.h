// What the command asks of the operating system, beyond core/os.h.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/os.h"

namespace tw::os {

// Prepares the standard streams, and returns the arguments that follow the program's name.
std::vector<std::string> start_command(int argc, char** argv);

// Of standard error. 0 unless it is a terminal that follows escape codes.
size_t terminal_columns();

std::string system_name();  // With its version, and the kernel's.
std::vector<std::string> user_names();
// Whether this user may make files there, found out without making one.
bool can_write_in(const Path& folder);

// Keeps two editors from losing each other's change. It gives up where locks do not work.
class FolderLock {
 public:
  explicit FolderLock(const Path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  static constexpr int kMostTries = 500, kMillisecondsBetweenTries = 10;
  std::intptr_t handle_ = -1;
};

}  // namespace tw::os
