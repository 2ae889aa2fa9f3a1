// One GPU: what it can do, its kernels and its memory.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/runtime.h"

namespace tw::gpu {

class Device {
 public:
  using Kernel = Runtime::Handle;

  Device(const Runtime& runtime, int index, DeviceProperties properties);

  int index() const { return index_; }
  const Runtime& runtime() const { return runtime_; }
  const DeviceProperties& properties() const { return properties_; }

  std::string why_unusable() const;  // Empty if this build has code for it.
  std::string_view target() const { return targets_.empty() ? "" : targets_[0]; }
  const std::vector<std::string>& capabilities() const { return capabilities_; }
  bool has(std::string_view capability) const;

  // Loads its code on first use.
  Kernel kernel(std::string_view op, const std::string& name) const;

  // Makes this the thread's current device while it lives. launch() needs one.
  class Scope {
   public:
    explicit Scope(const Device& device)
        : runtime_(device.runtime_), entered_(runtime_.enter(device.index_)) {}
    ~Scope() { runtime_.leave(entered_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Runtime& runtime_;
    int entered_;
  };

  // Queues the kernel, and does not wait. `arguments` is its one struct.
  void launch(Kernel kernel, Index workgroups, void* arguments, void* stream) const;
  void wait(void* stream) const;
  // Whether work on the stream goes into a graph, or would break the capture of one.
  bool is_capturing(void* stream) const;

  // Names the driver and this build's code for the device: all that decides if a kernel works.
  const std::string& software() const;

 private:
  // The driver compiles PTX as it loads it, so a module of that holds only one kernel.
  bool loads_ptx() const { return target().starts_with("sm_"); }
  Runtime::Handle load_module(std::string_view op, std::string_view kernel) const;

  const Runtime& runtime_;
  int index_;
  DeviceProperties properties_;
  std::vector<std::string_view> targets_;
  std::vector<std::string> capabilities_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Runtime::Handle, std::less<>> modules_;
  mutable std::string software_;
};

// A block of device memory. Copies go through the given stream, and wait for it.
class Memory {
 public:
  Memory(const Device& device, Index bytes, void* stream = nullptr);

  std::byte* data() const { return data_.get(); }
  void upload(Index offset, const std::byte* from, Index bytes) const;
  void download(Index offset, std::byte* to, Index bytes) const;

 private:
  struct Release {
    const Device* device;
    void operator()(std::byte* data) const noexcept;
  };
  const Device& device() const { return *data_.get_deleter().device; }

  std::unique_ptr<std::byte, Release> data_;
  void* stream_;
};

// A stream that neither waits for the program's work nor delays it. While it lives, this thread's
// allocations do not break a capture that is under way on another stream.
class OwnStream {
 public:
  explicit OwnStream(const Device& device);
  ~OwnStream();
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;

  void* handle() const { return handle_; }

 private:
  const Runtime& runtime_;
  Device::Scope scope_;
  void* handle_ = nullptr;
  int capture_mode_;  // The one to go back to.
};

}  // namespace tw::gpu
