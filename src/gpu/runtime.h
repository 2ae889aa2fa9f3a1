// HIP or the CUDA driver, opened at run time. The two agree on most functions, but not their names.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "core/index.h"

namespace tw::gpu {

struct DeviceProperties {
  std::string name;
  std::string architecture;  // As in gfx1151 or sm_90.
  Index compute_units = 0, memory_bytes = 0;
};

class Runtime {
 public:
  template <class... Arguments>
  struct Function {
    const char* name;
    int (*pointer)(Arguments...);
  };
  using Handle = void*;  // Of a module, a kernel or a stream.

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  // Throws an Error that names the function and gives the runtime's own message.
  template <class... Arguments>
  void call(const Function<Arguments...>& function,
            std::type_identity_t<Arguments>... arguments) const {
    if (const int status = function.pointer(arguments...); status != 0) fail(function.name, status);
  }

  const std::string& path() const { return path_; }
  virtual const char* name() const = 0;
  virtual std::vector<DeviceProperties> start() = 0;  // Once, before the rest.

  // Makes the device this thread's current one, and returns what leave() needs to undo that.
  virtual int enter(int device) const = 0;
  virtual void leave(int entered) const noexcept = 0;

  Function<Handle*, const void*> load_module{};
  Function<Handle*, Handle, const char*> find_kernel{};
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
           void**, void**>
      launch{};
  Function<Handle> synchronize{};
  Function<void**, size_t> allocate{};
  Function<void*> release{};
  Function<void*, const void*, size_t, Handle> upload{}, download{};  // Queued on a stream.
  Function<Handle*, unsigned> create_stream{};
  Function<Handle> destroy_stream{};
  Function<Handle, int*> capture_status{};
  Function<int*> exchange_capture_mode{}, driver_version{};

 protected:
  Runtime(void* library, std::string path) : library_(library), path_(std::move(path)) {}

  // Throws an Error if the library lacks it.
  template <class... Arguments>
  void bind(Function<Arguments...>& function, const char* name) const {
    function = {name, reinterpret_cast<int (*)(Arguments...)>(symbol(name))};
  }
  void* symbol(const char* name) const;

  // Returns the runtime's words for a failure, and leaves no trace of it for the runtime's other
  // users.
  virtual const char* take_error(int status) const = 0;

 private:
  [[noreturn]] void fail(const char* function, int status) const;

  void* library_;
  std::string path_;
};

std::unique_ptr<Runtime> open_hip(void* library, std::string path);
std::unique_ptr<Runtime> open_cuda(void* library, std::string path);

}  // namespace tw::gpu
