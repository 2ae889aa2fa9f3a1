// The emulated devices, behind the functions that HIP and the CUDA driver have in common.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace emulator {

// Both runtimes use these numbers.
enum Status {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kNoBinary = 209,
  kNotFound = 500,
  kLaunchFailed = 719,
};
const char* describe(int status);

struct Device {
  std::string architecture;
  std::string family;  // Names its twins.
  unsigned wave_lanes, compute_units;
  size_t shared_bytes;
};

constexpr size_t kMemoryBytes = size_t{16} << 30;
const std::vector<Device>& devices();

// Runs a function of the runtime: one at a time, on the record, and unless it is made to fail.
int call(const char* name, const std::function<int()>& body);

// These need call(). `device` is the calling thread's current one.
int load_module(int device, void** module, const void* image);
int find_kernel(void** kernel, void* module, const char* name);
int launch(int device, void* kernel, const unsigned (&grid)[3], const unsigned (&block)[3],
           void* stream, void** arguments);
int create_stream(void** stream);
int destroy_stream(void* stream);
int capture_status(void* stream, int* status);
int driver_version(int* version);
int allocate(void** data, size_t bytes);
int release(void* data);
int copy(void* to, const void* from, size_t bytes, const void* on_device);

}  // namespace emulator
