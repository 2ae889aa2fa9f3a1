// The CUDA driver. Work runs in each device's primary context, which is also PyTorch's.
#include <atomic>

#include "core/text.h"
#include "gpu/runtime.h"

namespace tw::gpu {
namespace {

class Cuda final : public Runtime {
 public:
  Cuda(void* library, std::string path) : Runtime(library, std::move(path)) {
    bind(init_, "cuInit");
    bind(count_, "cuDeviceGetCount");
    bind(get_device_, "cuDeviceGet");
    bind(get_name_, "cuDeviceGetName");
    bind(get_memory_, "cuDeviceTotalMem_v2");
    bind(get_attribute_, "cuDeviceGetAttribute");
    bind(retain_context_, "cuDevicePrimaryCtxRetain");
    bind(push_context_, "cuCtxPushCurrent_v2");
    bind(pop_context_, "cuCtxPopCurrent_v2");
    bind(error_text_, "cuGetErrorString");
    bind(load_module, "cuModuleLoadData");
    bind(find_kernel, "cuModuleGetFunction");
    bind(launch, "cuLaunchKernel");
    bind(synchronize, "cuStreamSynchronize");
    bind(allocate, "cuMemAlloc_v2");
    bind(release, "cuMemFree_v2");
    bind(upload, "cuMemcpyHtoDAsync_v2");
    bind(download, "cuMemcpyDtoHAsync_v2");
    bind(create_stream, "cuStreamCreate");
    bind(destroy_stream, "cuStreamDestroy_v2");
    bind(capture_status, "cuStreamIsCapturing");
    bind(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
    bind(driver_version, "cuDriverGetVersion");
  }

  const char* name() const override { return "CUDA"; }

  std::vector<DeviceProperties> start() override {
    constexpr int kMultiprocessors = 16, kMajor = 75, kMinor = 76;
    int count = 0;
    call(init_, 0);
    call(count_, &count);
    contexts_ = std::vector<std::atomic<Handle>>(count);
    std::vector<DeviceProperties> devices;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      const int device = handle_of(ordinal);
      const auto attribute = [&](int which) {
        int value = 0;
        call(get_attribute_, &value, which, device);
        return value;
      };
      char name[256] = {};
      size_t memory = 0;
      call(get_name_, name, sizeof name - 1, device);
      call(get_memory_, &memory, device);
      devices.push_back({name, concat("sm_", attribute(kMajor), attribute(kMinor)),
                         attribute(kMultiprocessors), static_cast<Index>(memory)});
    }
    return devices;
  }

  // A context takes memory on its device, so none is made until that device is used.
  int enter(int device) const override {
    Handle context = contexts_[device];
    if (!context) {
      call(retain_context_, &context, handle_of(device));
      contexts_[device] = context;
    }
    call(push_context_, context);
    return 0;
  }

  void leave(int /*entered*/) const noexcept override {
    Handle context = nullptr;
    pop_context_.pointer(&context);
  }

 private:
  int handle_of(int ordinal) const {
    int device = 0;
    call(get_device_, &device, ordinal);
    return device;
  }

  const char* take_error(int status) const override {
    const char* text = nullptr;
    error_text_.pointer(status, &text);
    return text;
  }

  Function<unsigned> init_{};
  Function<int*> count_{};
  Function<int*, int> get_device_{};
  Function<char*, int, int> get_name_{};
  Function<size_t*, int> get_memory_{};
  Function<int*, int, int> get_attribute_{};
  Function<Handle*, int> retain_context_{};
  Function<Handle> push_context_{};
  Function<Handle*> pop_context_{};
  Function<int, const char**> error_text_{};
  mutable std::vector<std::atomic<Handle>> contexts_;
};

}  // namespace

std::unique_ptr<Runtime> open_cuda(void* library, std::string path) {
  return std::make_unique<Cuda>(library, std::move(path));
}

}  // namespace tw::gpu
