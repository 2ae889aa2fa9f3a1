// A problem bound to its chosen solver.
#pragma once

#include <string>

#include "select/selection.h"

namespace tw {

class Plan {
 public:
  // The problem must be valid. Throws an Error if no solver can run it.
  Plan(Problem problem, const Context& context);

  const Selection& selection() const { return selection_; }
  const Problem& problem() const { return selection_.problem; }
  const Configuration& configuration() const { return *selection_.winner()->configuration; }

  // Checks the pointers before it writes anything. Safe from several threads at once.
  void run(Buffers buffers) const;

 private:
  Selection selection_;
};

}  // namespace tw
