// The tuning database: a folder of SQLite files that never change once they have their name.
//
// A writer adds a file that also holds the smaller files' entries, and then deletes those. So every
// entry is in some whole file at every moment, and nothing needs a lock, which a network folder may
// not honour. Where entries conflict, the latest counts.
#pragma once

#include <functional>

#include "core/settings.h"
#include "tuning/database_file.h"

namespace tw::tuning {

Index now();  // As in `written`: milliseconds since 1970.

class Database {
 public:
  enum class Owner { kUser, kSystem };  // The system's is only read.
  // Whether this build has the record's solver in that version. Other records belong to another
  // release, so none of ours replaces them.
  using IsCurrent = bool (*)(const Record&);

  // The settings must outlive it.
  Database(const Settings& settings, Owner owner, IsCurrent is_current);

  // These never fail. A file that cannot be read gives one warning, and a damaged one is renamed.
  std::vector<Record> records_near(const std::string& hardware, const std::string& problem,
                                   const Outline& outline) const;
  std::vector<Verdict> verdicts(const std::string& hardware, const std::string& software) const;
  Contents everything() const;

  // Stores the entries or else, with one warning, remembers them. Says whether they are stored.
  bool keep(const Contents& contents) const;
  // For this process only.
  void remember(const Contents& contents) const;
  // Leaves one file, with what `change` makes of everything. Throws an Error if it cannot.
  void rewrite(const std::function<void(Contents&)>& change) const;

 private:
  using Visit = std::function<void(const Path&, DatabaseFile&)>;

  void for_each_file(const Visit& visit) const;
  void set_aside(const Path& path, std::string_view cause) const;
  Contents read(const std::function<Contents(DatabaseFile&)>& query) const;
  Contents latest(Contents contents) const;
  void replace(const std::vector<Path>& files, const Contents& contents) const;

  const Settings& settings_;
  Owner owner_;
  Path folder_;
  IsCurrent is_current_;
};

}  // namespace tw::tuning
