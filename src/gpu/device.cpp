#include "gpu/device.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "core/error.h"
#include "core/os.h"
#include "gpu/code_objects.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

Device::Device(const Runtime& runtime, int index, DeviceProperties properties)
    : runtime_(runtime),
      index_(index),
      properties_(std::move(properties)),
      targets_(targets_for(properties_.architecture)) {
  properties_.compute_units = max(properties_.compute_units, 1);
  if (targets_.empty()) return;
  // Only the FP8 kernels may need a later GPU and driver than their target's others.
  int version = 0;
  if (loads_ptx()) runtime_.call(runtime_.driver_version, &version);
  const CodeObject& fp8 = code_object(target(), "fp8_matmul");
  const bool has_all = fp8.runs_on(properties_.architecture, version);
  capabilities_ = (has_all ? fp8 : code_object(target(), "matmul")).capabilities();
}

std::string Device::why_unusable() const {
  if (!targets_.empty()) return {};
  return concat("this build has no code for ", properties_.architecture, ", only for ",
                join(built_targets(), ", "));
}

bool Device::has(std::string_view capability) const {
  return std::ranges::count(capabilities_, capability) > 0;
}

Runtime::Handle Device::load_module(std::string_view op, std::string_view kernel) const {
  std::vector<std::string> failures;
  for (const std::string_view target : targets_) {
    try {
      Runtime::Handle module = nullptr;
      const CodeObject& object = code_object(target, op);
      const std::string ptx = loads_ptx() ? object.ptx_of(kernel) : "";
      runtime_.call(runtime_.load_module, &module, loads_ptx() ? ptx.c_str() : object.image.data());
      return module;
    } catch (const Error& error) {
      if (error.fault() != Fault::kDevice) throw;
      failures.push_back(concat("for ", target, ", ", error.what()));
    }
  }
  throw Error(Fault::kDevice, concat("gpu:", index_, " (", properties_.architecture,
                                     ") did not load the ", op, " code: ", join(failures, "; ")));
}

Device::Kernel Device::kernel(std::string_view op, const std::string& name) const {
  const Scope scope(*this);
  const std::lock_guard lock(mutex_);
  const std::string_view contents = loads_ptx() ? name : op;
  auto module = modules_.find(contents);
  if (module == modules_.end()) module = modules_.emplace(contents, load_module(op, name)).first;
  Kernel kernel = nullptr;
  runtime_.call(runtime_.find_kernel, &kernel, module->second, name.c_str());
  return kernel;
}

void Device::launch(Kernel kernel, Index workgroups, void* arguments, void* stream) const {
  runtime_.call(runtime_.launch, kernel, static_cast<unsigned>(workgroups), 1, 1, kThreads, 1, 1, 0,
                stream, &arguments, nullptr);
}

void Device::wait(void* stream) const {
  const Scope scope(*this);
  runtime_.call(runtime_.synchronize, stream);
}

bool Device::is_capturing(void* stream) const {
  const Scope scope(*this);
  try {
    int status = 0;
    runtime_.call(runtime_.capture_status, stream, &status);
    return status != 0;
  } catch (const Error&) {
    return true;  // As for the default stream, while one that it waits for is being captured.
  }
}

const std::string& Device::software() const {
  const std::lock_guard lock(mutex_);
  if (!software_.empty()) return software_;
  int version = 0;
  runtime_.call(runtime_.driver_version, &version);
  // NVIDIA's version is only that of CUDA. The driver's own is in its file's name.
  std::error_code ignored;
  const std::string file =
      std::filesystem::canonical(Path(runtime_.path()), ignored).filename().string();
  size_t code = 0;
  for (const CodeObject& object : code_objects()) {
    if (object.target == target()) code = 31 * code + std::hash<std::string_view>()(object.image);
  }
  return software_ = concat(file, " ", version, " code ", code);
}

Memory::Memory(const Device& device, Index bytes, void* stream)
    : data_(nullptr, {&device}), stream_(stream) {
  if (bytes == 0) return;
  const Device::Scope scope(device);
  void* data = nullptr;
  device.runtime().call(device.runtime().allocate, &data, bytes);
  data_.reset(static_cast<std::byte*>(data));
}

void Memory::Release::operator()(std::byte* data) const noexcept {
  try {
    const Device::Scope scope(*device);
    device->runtime().call(device->runtime().release, data);
  } catch (const std::exception& error) {
    // The result is already safe, and a destructor has no caller to tell.
    std::fprintf(stderr, "tilewave: GPU memory was not freed: %s\n", error.what());
  }
}

void Memory::upload(Index offset, const std::byte* from, Index bytes) const {
  if (bytes == 0) return;
  const Device::Scope scope(device());
  device().runtime().call(device().runtime().upload, data() + offset, from, bytes, stream_);
  device().wait(stream_);
}

void Memory::download(Index offset, std::byte* to, Index bytes) const {
  if (bytes == 0) return;
  const Device::Scope scope(device());
  device().runtime().call(device().runtime().download, to, data() + offset, bytes, stream_);
  device().wait(stream_);
}

// Both runtimes use these numbers.
constexpr unsigned kNonBlocking = 1;
constexpr int kRelaxedCapture = 2;

OwnStream::OwnStream(const Device& device)
    : runtime_(device.runtime()), scope_(device), capture_mode_(kRelaxedCapture) {
  runtime_.call(runtime_.create_stream, &handle_, kNonBlocking);
  runtime_.exchange_capture_mode.pointer(&capture_mode_);
}

OwnStream::~OwnStream() {
  runtime_.destroy_stream.pointer(handle_);
  runtime_.exchange_capture_mode.pointer(&capture_mode_);
}

}  // namespace tw::gpu
