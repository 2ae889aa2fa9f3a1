// The GPU code that the build embedded: one code object for each target and operation.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tw::gpu {

struct CodeObject {
  std::string_view target;  // As in gfx1151, gfx11-generic or sm_80.
  std::string_view op;
  std::string_view image;  // ELF, or PTX followed by a null character.
  // A generic target's architectures, by the starts of their names, as in "gfx110 gfx115".
  std::string_view serves = {};

  // What the code declares that it can do, as in "matrix_f16".
  std::vector<std::string> capabilities() const;

  // PTX names the least GPU and driver that it needs. The driver's version is CUDA's, as in 12040.
  bool runs_on(std::string_view architecture, int driver_version) const;

  // The PTX without its other kernels.
  std::string ptx_of(std::string_view kernel) const;
};

std::span<const CodeObject> code_objects();
std::vector<std::string_view> built_targets();

// The built targets that can run on this architecture, the best first.
std::vector<std::string_view> targets_for(std::string_view architecture);

const CodeObject& code_object(std::string_view target, std::string_view op);

}  // namespace tw::gpu
