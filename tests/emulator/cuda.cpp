// The stand-in for libcuda.so. A context is the address of its device.
#include <cstdio>

#include "gpu.h"

using namespace emulator;

namespace {

thread_local std::vector<int> contexts;

int in_context(const char* name, const std::function<int()>& body) {
  return call(name, [&] { return contexts.empty() ? kInvalidContext : body(); });
}

}  // namespace

extern "C" {

int cuGetErrorString(int status, const char** text) { return *text = describe(status), kSuccess; }

int cuInit(unsigned /*flags*/) {
  return call(__func__, [] { return devices().empty() ? kNoDevice : kSuccess; });
}

int cuDeviceGetCount(int* count) {
  return call(__func__, [&] { return *count = static_cast<int>(devices().size()), kSuccess; });
}

int cuDeviceGet(int* device, int ordinal) {
  return call(__func__, [&] { return *device = ordinal, kSuccess; });
}

int cuDeviceGetName(char* name, int length, int /*device*/) {
  return call(__func__, [&] { return std::snprintf(name, length, "Emulated GPU"), kSuccess; });
}

int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) {
  return call(__func__, [&] { return *bytes = kMemoryBytes, kSuccess; });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call(__func__, [&] {
    const int version = std::stoi(devices()[device].architecture.substr(3));
    if (attribute == 16)
      return *value = static_cast<int>(devices()[device].compute_units), kSuccess;
    if (attribute == 75) return *value = version / 10, kSuccess;
    if (attribute == 76) return *value = version % 10, kSuccess;
    return kInvalidValue;
  });
}

int cuDevicePrimaryCtxRetain(const Device** context, int device) {
  return call(__func__, [&] { return *context = &devices()[device], kSuccess; });
}

int cuCtxPushCurrent_v2(const Device* context) {
  return call(__func__, [&] {
    return contexts.push_back(static_cast<int>(context - devices().data())), kSuccess;
  });
}

int cuCtxPopCurrent_v2(const Device** /*context*/) {
  return in_context(__func__, [] { return contexts.pop_back(), kSuccess; });
}

int cuModuleLoadData(void** module, const void* image) {
  return in_context(__func__, [&] { return load_module(contexts.back(), module, image); });
}

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  return in_context(__func__, [&] { return find_kernel(kernel, module, name); });
}

int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned /*shared*/, void* stream,
                   void** arguments, void** /*extra*/) {
  return in_context(__func__, [&] {
    return launch(contexts.back(), kernel, {x, y, z}, {block_x, block_y, block_z}, stream,
                  arguments);
  });
}

int cuStreamSynchronize(void* /*stream*/) {
  return in_context(__func__, [] { return kSuccess; });
}

int cuStreamCreate(void** stream, unsigned /*flags*/) {
  return in_context(__func__, [&] { return create_stream(stream); });
}

int cuStreamDestroy_v2(void* stream) {
  return in_context(__func__, [&] { return destroy_stream(stream); });
}

int cuStreamIsCapturing(void* stream, int* status) {
  return in_context(__func__, [&] { return capture_status(stream, status); });
}

int cuThreadExchangeStreamCaptureMode(int* /*mode*/) {
  return call(__func__, [] { return kSuccess; });
}

int cuDriverGetVersion(int* version) {
  return call(__func__, [&] { return driver_version(version); });
}

int cuMemAlloc_v2(void** data, size_t bytes) {
  return in_context(__func__, [&] { return allocate(data, bytes); });
}

int cuMemFree_v2(void* data) {
  return in_context(__func__, [&] { return release(data); });
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* /*stream*/) {
  return in_context(__func__, [&] { return copy(to, from, bytes, to); });
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* /*stream*/) {
  return in_context(__func__, [&] { return copy(to, from, bytes, from); });
}
}
