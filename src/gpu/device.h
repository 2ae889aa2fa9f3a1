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

  // Loads the operation's code object on first use.
  Kernel kernel(std::string_view op, const std::string& name) const;

  // Makes this the thread's current device while it lives. The calls that follow need one.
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

 private:
  Runtime::Handle load_module(std::string_view op) const;

  const Runtime& runtime_;
  int index_;
  DeviceProperties properties_;
  std::vector<std::string_view> targets_;
  std::vector<std::string> capabilities_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Runtime::Handle, std::less<>> modules_;
};

// A block of device memory. Copies wait for the device's default stream.
class Memory {
 public:
  Memory(const Device& device, Index bytes);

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
};

}  // namespace tw::gpu
