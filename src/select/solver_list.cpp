#include "select/solver_list.h"

#include <algorithm>

#include "core/text.h"

namespace tw {
namespace {

template <class P, auto Solve>
Offer on_floats(const Problem& problem, const AnyDevice& device, const Allowance& allowance) {
  const P& p = std::get<P>(problem);
  constexpr bool kTakesNarrow =
      std::is_same_v<P, MatmulProblem> || std::is_same_v<P, DequantizeProblem>;
  if (!is_float(p.dtype()) && !(kTakesNarrow && is_narrow(p.dtype()))) {
    return Offer::refuse(concat("takes f32, f16 and bf16, not ", name(p.dtype())));
  }
  if (std::is_same_v<P, MatmulProblem> && p.direction == Direction::kBackward) {
    return Offer::refuse("runs forward only, not backward");
  }
  if constexpr (std::is_invocable_v<decltype(Solve), P, cpu::Device, Allowance>) {
    return Solve(p, std::get<cpu::Device>(device), allowance);
  } else {
    return Solve(p, *std::get<const gpu::Device*>(device), allowance);
  }
}

constexpr bool kGeneral = true, kSpecialised = false;

constexpr Solver kSolvers[] = {
#define TW_SOLVER(function, P, name, family, reach, version) \
  {name, P::kOp, family, false, reach, version, on_floats<P, cpu::function>},
#include "cpu/solvers.inc"
#undef TW_SOLVER
#define TW_SOLVER(function, P, name, family, reach, version) \
  {name, P::kOp, family, true, reach, version, on_floats<P, gpu::function>},
#include "gpu/solvers.inc"
#undef TW_SOLVER
};

}  // namespace

std::span<const Solver> solver_list() { return kSolvers; }

bool is_solver_name(std::string_view word, std::string_view op) {
  return std::ranges::any_of(
      kSolvers, [&](const Solver& s) { return (op.empty() || op == s.op) && s.answers_to(word); });
}

std::vector<std::string_view> solver_names() {
  std::vector<std::string_view> names;
  for (const Solver& solver : kSolvers) {
    for (const std::string_view name : {solver.family, solver.name}) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

}  // namespace tw
