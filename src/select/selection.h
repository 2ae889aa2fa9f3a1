// Chooses a solver for a problem, and says why the others lost. Times and allocates nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "select/context.h"
#include "select/solver_list.h"

namespace tw {

struct Candidate {
  const Solver* solver;
  std::optional<Configuration> configuration;  // Its fastest; absent if it does not apply.
  std::string reason;                          // Why it lost; empty for the winner.

  double estimated_ms() const { return configuration->seconds * 1e3 / configuration->threads; }
};

struct Selection {
  Problem problem;
  std::string device;
  std::string cpu_isa;
  std::vector<Candidate> candidates;
  std::string failure;  // Why no solver can run; empty if one can.

  const Candidate* winner() const;
  std::string record() const;  // One JSON object.
};

Selection select_solver(Problem problem, const Context& context);

}  // namespace tw
