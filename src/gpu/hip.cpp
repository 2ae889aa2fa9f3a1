// HIP 6 or later.
#include <cstring>

#include "core/dtype.h"
#include "gpu/runtime.h"

namespace tw::gpu {
namespace {

// hipDeviceProp_tR0600, of which only these fields are read.
struct alignas(8) HipProperties {
  static constexpr size_t kName = 0, kMemory = 288, kUnits = 388, kArchitecture = 1160;
  char bytes[1472];

  std::string text(size_t offset) const { return {bytes + offset, strnlen(bytes + offset, 256)}; }
};

class Hip final : public Runtime {
 public:
  Hip(void* library, std::string path) : Runtime(library, std::move(path)) {
    bind(properties_, "hipGetDevicePropertiesR0600");
    bind(count_, "hipGetDeviceCount");
    bind(get_device_, "hipGetDevice");
    bind(set_device_, "hipSetDevice");
    bind(clear_error_, "hipGetLastError");
    error_text_ = reinterpret_cast<decltype(error_text_)>(symbol("hipGetErrorString"));
    bind(load_module, "hipModuleLoadData");
    bind(find_kernel, "hipModuleGetFunction");
    bind(launch, "hipModuleLaunchKernel");
    bind(synchronize, "hipStreamSynchronize");
    bind(allocate, "hipMalloc");
    bind(release, "hipFree");
    bind(upload, "hipMemcpyHtoDAsync");
    bind(download, "hipMemcpyDtoHAsync");
    bind(create_stream, "hipStreamCreateWithFlags");
    bind(destroy_stream, "hipStreamDestroy");
    bind(capture_status, "hipStreamIsCapturing");
    bind(exchange_capture_mode, "hipThreadExchangeStreamCaptureMode");
    bind(driver_version, "hipDriverGetVersion");
  }

  const char* name() const override { return "HIP"; }

  std::vector<DeviceProperties> start() override {
    int count = 0;
    call(count_, &count);
    std::vector<DeviceProperties> devices;
    for (int device = 0; device < count; ++device) {
      HipProperties p{};
      call(properties_, &p, device);
      // The name may go on, as in gfx942:sramecc+:xnack-. Our code runs with either setting.
      const std::string architecture = p.text(p.kArchitecture);
      devices.push_back({p.text(p.kName), architecture.substr(0, architecture.find(':')),
                         read_unaligned<int>(p.bytes + p.kUnits),
                         read_unaligned<Index>(p.bytes + p.kMemory)});
    }
    return devices;
  }

  int enter(int device) const override {
    int previous = 0;
    call(get_device_, &previous);
    if (previous == device) return kUnchanged;
    call(set_device_, device);
    return previous;
  }

  void leave(int entered) const noexcept override {
    if (entered != kUnchanged) set_device_.pointer(entered);
  }

 private:
  static constexpr int kUnchanged = -1;

  // PyTorch would otherwise find the error after its next launch, and take it for its own.
  const char* take_error(int status) const override {
    clear_error_.pointer();
    return error_text_(status);
  }

  Function<HipProperties*, int> properties_{};
  Function<int*> count_{}, get_device_{};
  Function<int> set_device_{};
  Function<> clear_error_{};
  const char* (*error_text_)(int);
};

}  // namespace

std::unique_ptr<Runtime> open_hip(void* library, std::string path) {
  return std::make_unique<Hip>(library, std::move(path));
}

}  // namespace tw::gpu
