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

Mirror::Mirror(const Device& device, const Operands& operands, const Buffers& host, Index workspace,
               void* stream, Index skew)
    : device_(device),
      stream_(stream),
      skew_(skew),
      operands_(operands),
      host_(host),
      workspace_(device, workspace) {
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    const auto& [name, tensor, is_output, is_updated] = operands[slot];
    const Index bytes = span_bytes(tensor);
    const Memory& memory =
        memory_.emplace_back(device, bytes > 0 ? start(slot) + bytes : 0, stream);
    if (!memory.data()) continue;
    buffers_[slot] = memory.data() + start(slot) + origin_bytes(*tensor);
    if (!is_output || is_updated) upload(slot);
  }
}

void Mirror::upload(size_t slot) const {
  const Tensor* tensor = operands_[slot].tensor;
  memory_[slot].upload(start(slot), host_[slot] - origin_bytes(*tensor), span_bytes(tensor));
}

void Mirror::upload_outputs() const {
  for (size_t slot = 0; slot < operands_.size(); ++slot) {
    if (operands_[slot].is_output && buffers_[slot]) upload(slot);
  }
}

void Mirror::copy_back() const {
  wait();
  for (size_t slot = 0; slot < operands_.size(); ++slot) {
    const Tensor* tensor = operands_[slot].tensor;
    if (!operands_[slot].is_output || !buffers_[slot]) continue;
    std::byte* lowest = host_[slot] - origin_bytes(*tensor);
    if (tensor->span() == tensor->elements()) {
      memory_[slot].download(start(slot), lowest, span_bytes(tensor));
      continue;
    }
    std::vector<std::byte> whole(span_bytes(tensor));
    memory_[slot].download(start(slot), whole.data(), span_bytes(tensor));
    for_each_element(*tensor, host_[slot], [&](std::byte* element) {
      std::memcpy(element, &whole[element - lowest], size_of(tensor->dtype));
    });
  }
}

}  // namespace tw::gpu
