#include "tuning/sqlite.h"

namespace tw::tuning::sqlite {
namespace {

// From sqlite3.h.
constexpr int kOk = 0, kSqlError = 1, kCorrupt = 11, kNotADatabase = 26, kRow = 100, kDone = 101;
constexpr int kReadOnly = 0x1, kReadWrite = 0x2, kUri = 0x40, kEnableViews = 1015;

void* open_sqlite() {
  if (!os::kIsWindows) return os::open_library("libsqlite3.so.0");
  void* own = os::open_library("winsqlite3.dll");  // Part of Windows 10 and later.
  return own ? own : os::open_library("sqlite3.dll");
}

struct Library {
  static constexpr const char* kName = os::kIsWindows ? "winsqlite3.dll" : "libsqlite3.so.0";

  // Converts to the type of the member that it initialises.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  Symbol find(const char* name) const {
    void* address = handle ? os::find_symbol(handle, concat("sqlite3_", name).c_str()) : nullptr;
    if (!address) throw unsupported("SQLite (", kName, ") is not installed");
    return {address};
  }

  void* handle = open_sqlite();
  int (*open)(const char*, void**, int, const char*) = find("open_v2");
  int (*configure)(void*, int, ...) = find("db_config");
  int (*close)(void*) = find("close_v2");
  const char* (*message)(void*) = find("errmsg");
  int (*prepare)(void*, const char*, int, void**, const char**) = find("prepare_v2");
  int (*step)(void*) = find("step");
  int (*reset)(void*) = find("reset");
  int (*finalize)(void*) = find("finalize");
  int (*bind_integer)(void*, int, long long) = find("bind_int64");
  int (*bind_real)(void*, int, double) = find("bind_double");
  int (*bind_text)(void*, int, const char*, int, void (*)(void*)) = find("bind_text");
  long long (*integer)(void*, int) = find("column_int64");
  double (*real)(void*, int) = find("column_double");
  const unsigned char* (*text)(void*, int) = find("column_text");
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

std::string uri(const Path& path) {
  std::error_code ignored;
  const std::string absolute = std::filesystem::absolute(path, ignored).generic_string();
  std::string text = absolute.starts_with('/') ? "file://" : "file:///";  // Or a drive's letter.
  for (const unsigned char c : absolute) {
    text += c == '/' ? "/" : "%" + hex_byte(c);
  }
  return text;
}

int bind(void* statement, int place, const Value& value) {
  if (const auto* n = std::get_if<Index>(&value))
    return library().bind_integer(statement, place, *n);
  if (const auto* x = std::get_if<double>(&value)) return library().bind_real(statement, place, *x);
  return library().bind_text(statement, place, std::get<std::string>(value).c_str(), -1, nullptr);
}

}  // namespace

void Row::read(Index& number) { number = library().integer(statement_, column_++); }
void Row::read(double& number) { number = library().real(statement_, column_++); }
void Row::read(std::string& text) {
  const unsigned char* found = library().text(statement_, column_++);
  text = found ? reinterpret_cast<const char*>(found) : "";
}

Connection::Connection(const Path& path, Access access)
    : connection_(nullptr, library().close), statement_(nullptr, library().finalize) {
  const bool reads = access == Access::kRead;
  void* opened = nullptr;
  const int status = library().open(concat(uri(path), reads ? "?immutable=1" : "?nolock=1").c_str(),
                                    &opened, kUri | (reads ? kReadOnly : kReadWrite), nullptr);
  connection_.reset(opened);
  require_success(status);
  // A view in a stranger's file could compute for ever.
  library().configure(opened, kEnableViews, 0, nullptr);
  if (reads) return;
  run("PRAGMA journal_mode = OFF");
  run("PRAGMA synchronous = OFF");
}

void Connection::run(const std::string& sql, const std::vector<Value>& parameters,
                     const std::function<void(Row)>& each_row) {
  if (sql != sql_) {
    void* prepared = nullptr;
    require_success(library().prepare(connection_.get(), sql.c_str(), -1, &prepared, nullptr));
    statement_.reset(prepared);
    sql_ = sql;
  }
  library().reset(statement_.get());
  int place = 0;
  for (const Value& value : parameters) require_success(bind(statement_.get(), ++place, value));
  for (int status = 0; (status = library().step(statement_.get())) != kDone;) {
    if (status != kRow) return require_success(status);
    if (each_row) each_row(Row(statement_.get()));
  }
}

void Connection::require_success(int status) const {
  if (status == kOk) return;
  const std::string message = printable(library().message(connection_.get()));
  // The statements are fixed, so an error in one means that the file lacks a table or a column.
  if (status == kCorrupt || status == kNotADatabase || status == kSqlError) throw Damage(message);
  throw unsupported(message);
}

}  // namespace tw::tuning::sqlite
