// The points of a result that a comparison visits.
#pragma once

#include <algorithm>
#include <random>

#include "reference/check.h"

namespace tw::reference {

template <class Visit>
void for_each_sample(const Sizes& sizes, Index samples, const Visit& visit) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a check must repeat.
  const Index rank = std::ssize(sizes);
  Sizes index(rank);
  for (Index corner = 0; corner < Index{1} << min(rank, 6); ++corner) {
    for (Index axis = 0; axis < rank; ++axis) {
      index[axis] = (corner >> (rank - 1 - axis) % 6) % 2 * (sizes[axis] - 1);
    }
    visit(index);
  }
  for (Index sample = 0; sample < samples; ++sample) {
    for (Index axis = 0; axis < rank; ++axis) index[axis] = Index(random() % sizes[axis]);
    const Index face = sample % (4 * rank);
    if (face < 2 * rank) index[face / 2] = face % 2 * (sizes[face / 2] - 1);
    visit(index);
  }
}

// Every point if the `share` of them that is affordable allows, and otherwise a sample.
template <class Visit>
void for_each_point(const Sizes& sizes, double share, Comparison& result, const Visit& visit) {
  const Index count = Tensor::contiguous(DType::kF32, sizes).elements();
  const auto affordable = static_cast<Index>(std::min(share, 1.0) * static_cast<double>(count));
  const Index samples = max(affordable, 2 * kEnoughValues);
  if (samples < count) {
    result.sampled = true;
    return for_each_sample(sizes, samples, visit);
  }
  for (Index position = 0; position < count; ++position) visit(unravel(position, sizes));
}

}  // namespace tw::reference
