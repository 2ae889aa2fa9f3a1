// The little of SQLite that the database needs. The system's library is opened on first use, so a
// machine without it only loses its stored records.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/error.h"
#include "core/files.h"

namespace tw::tuning::sqlite {

// Thrown if the file's contents are at fault, and not the disk or the machine.
struct Damage : Error {
  explicit Damage(const std::string& message) : Error(Fault::kInvalid, message) {}
};

using Value = std::variant<Index, double, std::string>;

// Gives a row's columns in turn.
class Row {
 public:
  explicit Row(void* statement) : statement_(statement) {}

  void read(Index& number);
  void read(double& number);
  void read(std::string& text);

 private:
  void* statement_;
  int column_ = 0;
};

// It takes no locks and keeps no journal, so a file is written once, and only then read.
class Connection {
 public:
  enum class Access { kRead, kWriteOnce };
  Connection(const Path& path, Access access);

  // Repeats of the last statement reuse its compiled form.
  void run(const std::string& sql, const std::vector<Value>& parameters = {},
           const std::function<void(Row)>& each_row = {});

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;
  void require_success(int status) const;

  Handle connection_, statement_;
  std::string sql_;
};

}  // namespace tw::tuning::sqlite
