#include "select/plan.h"

#include <utility>

#include "core/error.h"
#include "core/log.h"

namespace tw {

Plan::Plan(Problem problem, const Context& context)
    : selection_(select_solver(std::move(problem), context)) {
  const Settings& settings = context.settings();
  const std::string line = text(selection_.problem);
  log_problem(settings, line);
  const Candidate* winner = selection_.winner();
  if (!winner) throw unsupported(selection_.failure);
  log_info(settings, concat(line, ": ", winner->solver->name, " (", configuration().name, ")"));
  configuration().prepare();
}

void Plan::run(Buffers buffers) const {
  const Operands all = operands(problem());
  bool has_output = false;
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const auto& [name, tensor, is_output] = all[slot];
    if (!tensor && buffers[slot])
      throw invalid(name, ": has data, but the plan was made without it");
    if (!tensor || tensor->elements() == 0) {
      buffers[slot] = nullptr;
      continue;
    }
    if (!buffers[slot]) throw invalid(name, ": the data pointer is null");
    has_output |= is_output;
    for (size_t earlier = 0; is_output && earlier < slot; ++earlier) {
      if (buffers[earlier] != buffers[slot]) continue;
      throw invalid(name, ": shares its memory with ", all[earlier].name);
    }
  }
  if (has_output) configuration().run(buffers);
}

}  // namespace tw
