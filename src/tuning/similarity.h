// When one problem's record is a fair guess for another.
#pragma once

#include <optional>
#include <string>

#include "core/problem.h"

namespace tw::tuning {

// A problem split into what must be equal, and the sizes that may differ. It leaves out what hardly
// bears on the choice, such as padding and a bias.
struct Outline {
  static constexpr double kMostSizeRatio = 2, kMostFlopsRatio = 16;

  explicit Outline(const Problem& problem);

  // The sum of the sizes' |log ratio|. Nothing if the two are not similar.
  std::optional<double> distance(const Outline& other) const;

  std::string kind;
  std::vector<double> sizes;
  double flops;
};

}  // namespace tw::tuning
