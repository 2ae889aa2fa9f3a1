// The rows of each device's solvers.inc. They drive dispatch, `explain`, `info` and the tests.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "core/offer.h"
#include "core/problem.h"
#include "cpu/solvers.h"
#include "gpu/solvers.h"

namespace tw {

using AnyDevice = std::variant<cpu::Device, const gpu::Device*>;

struct Solver {
  std::string_view name;
  std::string_view op;
  std::string_view family;
  bool on_gpu;
  bool general;  // Takes every size and layout, and runs if the settings leave nothing else.
  // Raise it when a change may alter which configuration or solver is fastest. The records that
  // name the older version then no longer count, and all others still do.
  Index version;
  Offer (*offer)(const Problem& problem, const AnyDevice& device, const Allowance& allowance);

  bool serves(const Problem& problem, const AnyDevice& device) const {
    return op == tw::op(problem) && on_gpu != std::holds_alternative<cpu::Device>(device);
  }
  bool answers_to(std::string_view word) const { return word == name || word == family; }
};

std::span<const Solver> solver_list();

// Whether `word` names a solver or a family of this operation; of any, if `op` is empty.
bool is_solver_name(std::string_view word, std::string_view op = {});
std::vector<std::string_view> solver_names();

}  // namespace tw
