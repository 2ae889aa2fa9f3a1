#include "gpu/kernel_names.h"

#include <memory>

namespace tw::gpu {
namespace {

thread_local KernelNames* rehearsed = nullptr;

}  // namespace

KernelNames kernels_named_by(const std::function<void()>& work) {
  KernelNames names;
  const auto end = [](KernelNames*) { rehearsed = nullptr; };
  const std::unique_ptr<KernelNames, decltype(end)> rehearsal(rehearsed = &names, end);
  work();
  return names;
}

bool rehearses(const std::string& kernel) {
  if (rehearsed) rehearsed->insert(kernel);
  return rehearsed != nullptr;
}

}  // namespace tw::gpu
