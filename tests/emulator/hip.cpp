// The stand-in for libamdhip64.so.
#include <cstdio>
#include <cstring>
#include <utility>

#include "gpu.h"

using namespace emulator;

namespace {

thread_local int current_device = 0, last_error = 0;

int hip(const char* name, const std::function<int()>& body) {
  const int status = call(name, [&] { return devices().empty() ? kNoDevice : body(); });
  if (status != kSuccess) last_error = status;
  return status;
}

bool exists(int device) { return device >= 0 && device < std::ssize(devices()); }

}  // namespace

extern "C" {

const char* hipGetErrorString(int status) { return describe(status); }
int hipGetLastError() { return std::exchange(last_error, kSuccess); }

int hipGetDeviceCount(int* count) {
  return hip(__func__, [&] { return *count = static_cast<int>(devices().size()), kSuccess; });
}

int hipGetDevicePropertiesR0600(char* properties, int index) {
  return hip(__func__, [&] {
    if (!exists(index)) return kInvalidDevice;
    const Device& device = devices()[index];
    std::memset(properties, 0, 1472);
    std::snprintf(properties, 256, "Emulated GPU");
    std::memcpy(properties + 288, &kMemoryBytes, 8);
    std::memcpy(properties + 388, &device.compute_units, 4);
    std::snprintf(properties + 1160, 256, "%s%s", device.architecture.c_str(),
                  device.family.starts_with("cdna") ? ":sramecc+:xnack-" : "");
    return kSuccess;
  });
}

int hipGetDevice(int* device) {
  return hip(__func__, [&] { return *device = current_device, kSuccess; });
}

int hipSetDevice(int device) {
  return hip(__func__,
             [&] { return exists(device) ? (current_device = device, kSuccess) : kInvalidDevice; });
}

int hipModuleLoadData(void** module, const void* image) {
  return hip(__func__, [&] { return load_module(current_device, module, image); });
}

int hipModuleGetFunction(void** kernel, void* module, const char* name) {
  return hip(__func__, [&] { return find_kernel(kernel, module, name); });
}

int hipModuleLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned /*shared*/, void* stream,
                          void** arguments, void** /*extra*/) {
  return hip(__func__, [&] {
    return launch(current_device, kernel, {x, y, z}, {block_x, block_y, block_z}, stream,
                  arguments);
  });
}

int hipStreamSynchronize(void* /*stream*/) {
  return hip(__func__, [] { return kSuccess; });
}

int hipStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  return hip(__func__, [&] { return create_stream(stream); });
}

int hipStreamDestroy(void* stream) {
  return hip(__func__, [&] { return destroy_stream(stream); });
}

int hipStreamIsCapturing(void* stream, int* status) {
  return hip(__func__, [&] { return capture_status(stream, status); });
}

int hipThreadExchangeStreamCaptureMode(int* /*mode*/) {
  return call(__func__, [] { return kSuccess; });
}

int hipDriverGetVersion(int* version) {
  return call(__func__, [&] { return driver_version(version); });
}

int hipMalloc(void** data, size_t bytes) {
  return hip(__func__, [&] { return allocate(data, bytes); });
}

int hipFree(void* data) {
  return hip(__func__, [&] { return release(data); });
}

int hipMemcpyHtoDAsync(void* to, const void* from, size_t bytes, void* /*stream*/) {
  return hip(__func__, [&] { return copy(to, from, bytes, to); });
}

int hipMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void* /*stream*/) {
  return hip(__func__, [&] { return copy(to, from, bytes, from); });
}
}
