// A problem bound to its chosen solver.
#pragma once

#include <string>

#include "select/selection.h"

namespace tw {

class Plan {
 public:
  // The problem must be valid. Throws an Error if no solver can run it.
  Plan(const Problem& problem, const Context& context, Location tensors = {});

  const Selection& selection() const { return selection_; }
  const Problem& problem() const { return selection_.problem; }
  const Configuration& configuration() const { return *selection_.winner()->configuration; }

  // What a run needs from its caller. Host tensors on a GPU get their workspace with their copies.
  Index workspace() const { return copies_ ? 0 : configuration().workspace; }

  // Checks the pointers before it writes anything. Safe from several threads at once.
  void run(Buffers buffers, const Queue& queue = {}) const;

 private:
  Selection selection_;
  bool copies_;  // Whether the tensors go to a GPU and back.
};

// Attention's backward pass reads the output and LSE of its forward pass, so a trial on random data
// first computes those, on the CPU. For any other problem, this does nothing.
void run_forward_pass(const Problem& problem, const Buffers& host, Index threads = 0);

}  // namespace tw
