#include "gpu/mirror.h"

#include <cstring>

#include "core/elements.h"

namespace tw::gpu {
namespace {

Index span_bytes(const Tensor* tensor) {
  return tensor ? tensor->span() * size_of(tensor->dtype) : 0;
}
Index origin_bytes(const Tensor& tensor) { return -tensor.lowest_offset() * size_of(tensor.dtype); }

}  // namespace

Mirror::Mirror(const Device& device, const Operands& operands, const Buffers& host, Index workspace)
    : device_(device), operands_(operands), host_(host), workspace_(device, workspace) {
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    const auto& [name, tensor, is_output, is_updated] = operands[slot];
    const Memory& memory = memory_.emplace_back(device, span_bytes(tensor));
    if (!memory.data()) continue;
    buffers_[slot] = memory.data() + origin_bytes(*tensor);
    if (is_output && !is_updated) continue;
    memory.upload(0, host[slot] - origin_bytes(*tensor), span_bytes(tensor));
  }
}

void Mirror::upload_outputs() const {
  for (size_t slot = 0; slot < operands_.size(); ++slot) {
    const auto& [name, tensor, is_output, is_updated] = operands_[slot];
    if (is_output && buffers_[slot])
      memory_[slot].upload(0, host_[slot] - origin_bytes(*tensor), span_bytes(tensor));
  }
}

void Mirror::wait() const {
  const Device::Scope scope(device_);
  device_.runtime().call(device_.runtime().synchronize, nullptr);
}

void Mirror::copy_back() const {
  wait();
  for (size_t slot = 0; slot < operands_.size(); ++slot) {
    const Tensor* tensor = operands_[slot].tensor;
    if (!operands_[slot].is_output || !buffers_[slot]) continue;
    std::byte* start = host_[slot] - origin_bytes(*tensor);
    if (tensor->span() == tensor->elements()) {
      memory_[slot].download(0, start, span_bytes(tensor));
      continue;
    }
    std::vector<std::byte> whole(span_bytes(tensor));
    memory_[slot].download(0, whole.data(), span_bytes(tensor));
    for_each_element(*tensor, host_[slot], [&](std::byte* element) {
      std::memcpy(element, &whole[element - start], size_of(tensor->dtype));
    });
  }
}

}  // namespace tw::gpu
