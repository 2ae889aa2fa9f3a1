// Times a problem's allowed configurations, on tensors of its own.
#pragma once

#include <string>
#include <vector>

#include "select/selection.h"

namespace tw {

struct Effort {
  double seconds = 0;
  // With either of these, the search ends early if the present choice holds up:
  bool trusts_first = false;  // by beating the next estimate,
  double trusted_ms = 0;      // or by taking no longer than this.
};

struct Timing {
  std::string solver, configuration;
  double ms;
};

struct SearchResult {
  std::string why_not{};  // Why there is no result; empty if there is one.
  bool stored = false;
  std::vector<Timing> timings{};  // The best of each configuration that ran, fastest first.
};

// Makes the fastest right configuration the selection's winner, and keeps its record. If there is
// too little time or memory, the selection stays as it is.
SearchResult search(Selection& selection, const Context& context, const Effort& effort);

}  // namespace tw
