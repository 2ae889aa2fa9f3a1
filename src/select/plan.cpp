#include "select/plan.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "gpu/mirror.h"
#include "select/find.h"

namespace tw {

Plan::Plan(const Problem& problem, const Context& context, Location tensors)
    : selection_(find_solver(problem, context, tensors)), copies_(selection_.gpu && !tensors) {
  const Settings& settings = context.settings();
  const std::string line = text(selection_.problem);
  log_problem(settings, line);
  const Candidate* winner = selection_.winner();
  if (!winner) throw unsupported(selection_.failure);
  log_info(settings, concat(line, ": ", winner->solver->name, " (", configuration().name, "), by ",
                            name(selection_.basis)));
  for (Candidate& candidate : selection_.candidates) candidate.allowed = {};
  configuration().prepare();
}

void Plan::run(Buffers buffers, const Queue& queue) const {
  const Operands all = operands(problem());
  bool has_output = false;
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const auto& [name, tensor, is_output, is_updated] = all[slot];
    if (!tensor && buffers[slot])
      throw invalid(name, ": has data, but the plan was made without it");
    if (!tensor || tensor->elements() == 0) {
      buffers[slot] = nullptr;
      continue;
    }
    if (!buffers[slot]) throw invalid(name, ": the data pointer is null");
    if (selection_.gpu && !copies_ &&
        reinterpret_cast<uintptr_t>(buffers[slot]) % size_of(tensor->dtype) != 0) {
      throw invalid(name, ": on a GPU, the data must be aligned to its element's size");
    }
    has_output |= is_output;
    const auto* conv = std::get_if<ConvProblem>(&problem());
    for (size_t other = 0; is_output && other < all.size(); ++other) {
      if (other == slot || buffers[other] != buffers[slot]) continue;
      if (!all[other].tensor || all[other].tensor->elements() == 0) continue;
      if (conv && conv->may_share(other, slot)) continue;
      throw invalid(name, ": shares its memory with ", all[other].name);
    }
  }
  if (!selection_.gpu || copies_) check_contents(problem(), buffers);
  if (!has_output) return;
  const bool declined = !queue.workspace && configuration().workspace_optional;
  if (workspace() > 0 && !declined &&
      (!queue.workspace || reinterpret_cast<uintptr_t>(queue.workspace) % 16 != 0)) {
    throw invalid("workspace: the plan needs ", workspace(), " bytes, aligned to 16");
  }
  if (!copies_) return configuration().run(buffers, queue);

  const gpu::Mirror mirror(*selection_.gpu, all, buffers, configuration().workspace);
  configuration().run(mirror.buffers(), mirror.queue());
  mirror.copy_back();
}

void run_forward_pass(const Problem& problem, const Buffers& host, Index threads) {
  const auto* backward = std::get_if<AttentionProblem>(&problem);
  if (!backward || backward->direction == Direction::kForward) return;
  Context context;
  context.set("log_level", "quiet");
  context.set("log_problems", "");
  context.set("deterministic", "on");  // So that it neither searches nor reads a record.
  context.set("find_enforce", "none");
  context.set("device", "cpu");
  context.set("solver", "auto");
  context.set("disable", "");
  if (threads > 0) context.set("threads", as_text(threads));
  Buffers buffers{};
  std::copy_n(host.begin(), AttentionProblem::kOutputGradient, buffers.begin());
  const Plan plan(backward->forward_pass(), context);
  std::vector<std::byte> workspace(plan.workspace());
  plan.run(buffers, {workspace.data()});
}

}  // namespace tw
