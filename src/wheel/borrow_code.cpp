// The command's side of code_loan.h. With this definition, the linker leaves out the embedded code.
#include <new>

#include "core/error.h"
#include "core/os.h"
#include "wheel/code_loan.h"

namespace tw::gpu {
namespace {

std::span<const CodeObject> borrow_code() {
  const Path file = os::own_binary().parent_path() / os::library_file("tilewave");
  void* library = os::open_library(file.string());
  void* lend = library ? os::find_symbol(library, "tw_lend_code") : nullptr;
  if (!lend) {
    const std::string cause = os::library_error();
    throw unsupported("the command needs its own wheel's ", file.string(), ": ", cause);
  }
  std::span<const CodeObject> objects;
  if (!reinterpret_cast<LendCode*>(lend)(&objects)) throw std::bad_alloc();
  return objects;
}

}  // namespace

std::span<const CodeObject> code_objects() {
  static const std::span<const CodeObject> objects = borrow_code();
  return objects;
}

}  // namespace tw::gpu
