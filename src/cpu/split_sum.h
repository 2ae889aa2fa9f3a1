// The parts of a weight gradient whose sum is split. Each is a dense fp32 copy in the workspace.
#pragma once

#include <vector>

#include "core/correlation.h"

namespace tw::cpu {

class SplitSum {
 public:
  explicit SplitSum(const Correlation& nest);

  // The nest with the weight's steps of one part.
  const Correlation& part_nest() const { return part_nest_; }
  Index part_bytes() const { return 4 * elements_; }

  // Each task adds the parts of some elements, in order, and writes them.
  Index merge_tasks() const { return ceil_div(elements_, kTaskElements); }
  void merge(Index task, Index splits, const std::byte* parts, std::byte* weight,
             const std::byte* addend) const;

 private:
  static constexpr Index kTaskElements = 2048;

  Correlation part_nest_;
  Offsets origin_;
  std::vector<Loop> loops_;  // Over the result, in the parts' order.
  Index elements_ = 1;
};

}  // namespace tw::cpu
