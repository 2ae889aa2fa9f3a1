// What a solver answers when it is shown a problem.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/tensor.h"

namespace tw {

// The product of counts, which may be too large for an Index.
template <class... Counts>
double volume(Counts... counts) {
  return (static_cast<double>(counts) * ...);
}

// What a run is given besides its tensors. The CPU has no streams.
struct Queue {
  std::byte* workspace = nullptr;
  void* stream = nullptr;
};

// What the settings let a solver use.
struct Allowance {
  Index max_workspace = kMaxElements;  // In bytes. Configurations that need more are dropped.
  bool tf32 = false;
  bool plainest = false;  // Asks for the kernels that take any layout, as the others have failed.
};

// One way in which a solver can run the problem.
struct Configuration {
  std::string name;
  // Of the multiply's operands: the name of a type, or tf32 or bf16x3.
  std::string_view precision = "f32";
  double seconds = 0;   // Estimated for one thread, so that no choice depends on the thread count.
  Index workspace = 0;  // In bytes.
  // The part of it that no configuration can do without, and that max_workspace does not count.
  Index row_workspace = 0;
  bool workspace_optional = false;  // Whether it also runs, if slower, when given none.
  int threads = 1;
  // Acquires what `run` needs, once the configuration is chosen.
  std::function<void()> prepare;
  // Allocates nothing, and may be called from several threads at once.
  std::function<void(const Buffers&, const Queue&)> run;
};

// Runs the steps in order, each with the same buffers and the whole workspace. Its precision is
// that of the first step that does not multiply in fp32.
Configuration chained(std::string name, std::vector<Configuration> steps);

struct Offer {
  std::vector<Configuration> configurations;
  std::string refusal{};  // Why there are none.

  static Offer refuse(std::string reason) { return {{}, std::move(reason)}; }
};

// A chain for each way of taking this step. The others take their fastest way that is as
// precise.
Offer led_by(size_t leading, const std::vector<std::vector<Configuration>>& steps);

}  // namespace tw
