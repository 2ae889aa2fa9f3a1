#include "tuning/database.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "core/log.h"

namespace tw::tuning {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "tilewave-", kSuffix = ".sqlite";

// Held across a fork, so that the child does not inherit one of SQLite's own locks.
std::mutex process_mutex;
void before_fork() { process_mutex.lock(); }
void after_fork() { process_mutex.unlock(); }
[[maybe_unused]] const bool kForkHandlers = os::on_fork(before_fork, after_fork, after_fork);

// By folder. Never destroyed, since other threads may plan as the process exits.
Contents& unsaved(const Path& folder) {
  static auto& all = *new std::map<Path, Contents>;
  return all[folder];
}

// Regular files only, since a pipe might never answer. The smallest comes first.
std::vector<Path> list_files(const Path& folder, std::string_view prefix, std::string_view suffix) {
  std::multimap<std::uintmax_t, Path> by_size;
  std::error_code ignored;
  for (const std::string& name : os::names_in(folder)) {
    if (!name.starts_with(prefix) || !name.ends_with(suffix)) continue;
    const Path file = folder / Path(name);
    if (fs::is_regular_file(file, ignored)) by_size.emplace(fs::file_size(file, ignored), file);
  }
  std::vector<Path> files;
  files.reserve(by_size.size());
  for (auto& [size, path] : by_size) files.push_back(std::move(path));
  return files;
}

// Those of writers that were killed.
void remove_old_temporaries(const Path& folder) {
  const auto yesterday = fs::file_time_type::clock::now() - std::chrono::days(1);
  for (const Path& file : list_files(folder, kTemporaryPrefix, "")) {
    std::error_code status;
    if (fs::last_write_time(file, status) < yesterday && !status) fs::remove(file, status);
  }
}

// On a tie, the later in the list.
template <class Entry>
void keep_latest(std::vector<Entry>& entries, const auto& key_of) {
  std::map<std::vector<std::string>, Entry> by_key;
  for (Entry& entry : entries) {
    const auto [place, is_first] = by_key.try_emplace(key_of(entry));
    if (is_first || entry.written >= place->second.written) place->second = std::move(entry);
  }
  entries.clear();
  for (auto& [key, entry] : by_key) entries.push_back(std::move(entry));
}

}  // namespace

Index now() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

Database::Database(const Settings& settings, Owner owner, IsCurrent is_current)
    : settings_(settings),
      owner_(owner),
      folder_(owner == Owner::kUser ? settings.db_path : settings.system_db_path),
      is_current_(is_current) {}

// A file that vanishes has been merged into a new one, so the folder is listed until it has none.
void Database::for_each_file(const Visit& visit) const {
  constexpr int kMostListings = 100;
  std::set<Path> seen;
  for (int listings = 0; listings < kMostListings; ++listings) {
    const size_t known = seen.size();
    for (const Path& path : list_files(folder_, kPrefix, kSuffix)) {
      if (!seen.insert(path).second) continue;
      try {
        DatabaseFile file(path);
        visit(path, file);
      } catch (const sqlite::Damage& damage) {
        set_aside(path, damage.what());
      } catch (const Error& error) {
        if (std::error_code ignored; !fs::exists(path, ignored)) continue;
        warn_once(settings_, concat(printable(path.string()), " is not used: ", error.what()));
      }
    }
    if (seen.size() == known) return;
  }
}

void Database::set_aside(const Path& path, std::string_view cause) const {
  std::error_code status;
  Path aside = concat(path.string(), ".damaged");
  if (fs::exists(aside, status)) aside = concat(path.string(), ".", unique_word(), ".damaged");
  if (owner_ == Owner::kUser) status = os::rename_file(path, aside);
  if (status == std::errc::no_such_file_or_directory) return;  // Another process was quicker.
  const bool moved = owner_ == Owner::kUser && !status;
  warn_once(settings_, concat(printable(path.string()), " is damaged (", cause, "), and ",
                              moved ? "now ends in .damaged" : "is not used"));
}

Contents Database::latest(Contents contents) const {
  keep_latest(contents.records, [&](const Record& r) {
    return std::vector{r.hardware, r.problem, r.limits,
                       is_current_(r) ? "" : concat(r.solver, " ", r.solver_version)};
  });
  keep_latest(contents.verdicts,
              [](const Verdict& v) { return std::vector{v.hardware, v.software, v.kernels}; });
  return contents;
}

// With all that is unsaved, whatever the query.
Contents Database::read(const std::function<Contents(DatabaseFile&)>& query) const {
  const std::lock_guard lock(process_mutex);
  Contents found;
  for_each_file([&](const Path&, DatabaseFile& file) { found.append(query(file)); });
  if (owner_ == Owner::kUser) found.append(unsaved(folder_));
  return latest(std::move(found));
}

std::vector<Record> Database::records_near(const std::string& hardware, const std::string& problem,
                                           const Outline& outline) const {
  Contents found =
      read([&](DatabaseFile& file) { return file.records_near(hardware, problem, outline); });
  std::erase_if(found.records, [&](const Record& r) {
    return r.hardware != hardware || (r.problem != problem && r.kind != outline.kind);
  });
  return std::move(found.records);
}

std::vector<Verdict> Database::verdicts(const std::string& hardware,
                                        const std::string& software) const {
  Contents found = read([&](DatabaseFile& file) { return file.verdicts(hardware, software); });
  std::erase_if(found.verdicts,
                [&](const Verdict& v) { return v.hardware != hardware || v.software != software; });
  return std::move(found.verdicts);
}

Contents Database::everything() const { return read(&DatabaseFile::everything); }

void Database::replace(const std::vector<Path>& files, const Contents& contents) const {
  if (folder_.empty()) throw unsupported("there is no home folder, and db_path is not set");
  if (contents.size() > 0) {
    write_atomically(folder_ / concat(kPrefix, unique_word(), kSuffix), [&](const Path& temporary) {
      try {
        DatabaseFile::write(temporary, contents);
      } catch (const Error& error) {
        throw unsupported("cannot write to ", printable(folder_.string()), ": ", error.what());
      }
    });
  }
  for (const Path& file : files) {
    if (const std::error_code status = os::remove_file(file))
      throw unsupported("cannot delete ", printable(file.string()), ": ", status.message());
  }
  remove_old_temporaries(folder_);
}

// Merging only files of up to twice the size so far keeps both the files and the copying few.
bool Database::keep(const Contents& contents) const {
  constexpr std::uintmax_t kSmallBytes = 128 << 10;
  try {
    const std::lock_guard lock(process_mutex);
    Contents all;
    std::vector<Path> merged;
    std::uintmax_t bytes = 0;
    for_each_file([&](const Path& path, DatabaseFile& file) {
      std::error_code ignored;
      const std::uintmax_t size = fs::file_size(path, ignored);
      if (size > std::max(kSmallBytes, 2 * bytes)) return;
      all.append(file.everything());
      merged.push_back(path);
      bytes += size;
    });
    all.append(contents);
    replace(merged, latest(std::move(all)));
    return true;
  } catch (const Error& error) {
    warn_once(settings_, concat("tuning lasts only for this process: ", error.what()),
              concat("unsaved in ", folder_.string()));
    remember(contents);
    return false;
  }
}

void Database::remember(const Contents& contents) const {
  const std::lock_guard lock(process_mutex);
  unsaved(folder_).append(contents);
}

void Database::rewrite(const std::function<void(Contents&)>& change) const {
  const std::lock_guard lock(process_mutex);
  Contents all;
  std::vector<Path> files;
  for_each_file([&](const Path& path, DatabaseFile& file) {
    all.append(file.everything());
    files.push_back(path);
  });
  all.append(unsaved(folder_));
  all = latest(std::move(all));
  change(all);
  replace(files, latest(std::move(all)));
  unsaved(folder_) = {};
}

}  // namespace tw::tuning
