// One file of the tuning database: its schema, and its queries. Failures throw an Error.
#pragma once

#include "tuning/record.h"
#include "tuning/similarity.h"
#include "tuning/sqlite.h"

namespace tw::tuning {

class DatabaseFile {
 public:
  static constexpr Index kSchemaVersion = 1;

  // Fills an empty file.
  static void write(const Path& path, const Contents& contents);

  // Refuses a file of a later schema, which is not a Damage.
  explicit DatabaseFile(const Path& path);

  // The problem's own records, and those of its kind that are of about its size.
  Contents records_near(const std::string& hardware, const std::string& problem,
                        const Outline& outline);
  Contents verdicts(const std::string& hardware, const std::string& software);
  Contents everything();

 private:
  sqlite::Connection connection_;
};

}  // namespace tw::tuning
