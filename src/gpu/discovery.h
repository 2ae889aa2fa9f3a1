// Finds the GPU runtime and its devices, the first time that a GPU is asked for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpu/device.h"

namespace tw::gpu {

// A process uses one runtime, so that gpu:N is the device that PyTorch calls cuda:N.
struct Discovery {
  std::unique_ptr<Runtime> runtime;
  std::vector<std::unique_ptr<Device>> devices;
  std::string why_none;
  bool runtime_failed = false;  // Asking again may then succeed.
};

const Discovery& discover();

// Throws an Error that says why, if there is no such device or this build cannot use it.
const Device& usable_device(Index index);

}  // namespace tw::gpu
