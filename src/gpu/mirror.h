// Copies of a problem's host tensors on a GPU, with the same strides, and a workspace there.
#pragma once

#include <vector>

#include "core/offer.h"
#include "gpu/device.h"

namespace tw::gpu {

class Mirror {
 public:
  // Copies the inputs. The tensors and the host's memory must outlive the mirror. On the device,
  // each tensor starts `skew` elements after an aligned address.
  Mirror(const Device& device, const Operands& operands, const Buffers& host, Index workspace,
         void* stream = nullptr, Index skew = 0);

  const Buffers& buffers() const { return buffers_; }
  Queue queue() const { return {workspace_.data(), stream_}; }

  void wait() const { device_.wait(stream_); }
  // Waits, and copies the outputs' elements, but nothing that lies between them.
  void copy_back() const;
  // Copies the outputs to the device too, so that a check can see which were never written.
  void upload_outputs() const;

 private:
  Index start(size_t slot) const { return skew_ * size_of(operands_[slot].tensor->dtype); }
  void upload(size_t slot) const;

  const Device& device_;
  void* stream_;
  Index skew_;
  Operands operands_;
  Buffers host_, buffers_{};
  std::vector<Memory> memory_;  // By slot.
  Memory workspace_;
};

}  // namespace tw::gpu
