// Chooses a solver for a problem, and says why the others lost. Times and allocates nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "select/context.h"
#include "select/solver_list.h"

namespace tw {

// Where a problem's tensors are: the number of a GPU, or nothing for host memory.
using Location = std::optional<Index>;

struct Candidate {
  const Solver* solver;
  std::optional<Configuration> configuration;  // Its fastest; absent if it does not apply.
  std::string reason;                          // Why it lost; empty for the winner.

  double estimated_ms() const { return configuration->seconds * 1e3 / configuration->threads; }
};

struct Selection {
  Problem problem;
  std::string device;
  std::string architecture;  // The instruction set, or the GPU code's target.
  const gpu::Device* gpu = nullptr;
  std::vector<Candidate> candidates;
  std::string failure;  // Why no solver can run; empty if one can.

  const Candidate* winner() const;
  std::string record() const;  // One JSON object.
};

Selection select_solver(Problem problem, const Context& context, Location tensors = {});

}  // namespace tw
