// What the plans for convolution ask about a nest's tensors.
#pragma once

#include <algorithm>

#include "core/correlation.h"
#include "gpu/grid.h"

namespace tw::gpu {

// Whether one loop is whole chunks of a tensor, and all of the nest's other steps keep them
// aligned.
inline bool lies_in_chunks(const Correlation& nest, Index Offsets::* tensor, const Loop& along) {
  bool aligned = along.step.*tensor == size_of(nest.dtype) &&
                 in_chunks(along.size * size_of(nest.dtype), nest.origin.*tensor);
  const auto check = [&](const Loop& loop) {
    aligned &= &loop == &along || in_chunks(loop.step.*tensor);
  };
  for (const Loop* loop : {&nest.groups, &nest.filters, &nest.channels}) check(*loop);
  for (const Loop& phases : nest.phases) check(phases);
  for (const SlidingAxis& axis : nest.axes) {
    check(axis.outputs);
    check(axis.taps);
    if (tensor == &Offsets::input && axis.inputs > 1) aligned &= in_chunks(axis.input_stride);
  }
  return aligned;
}

// Those of the input that some window covers, in all groups.
inline double input_elements(const Correlation& nest) {
  double count = volume(nest.groups.size, nest.channels.size);
  for (const SlidingAxis& axis : nest.axes) {
    count *= std::min(volume(axis.inputs), volume(axis.outputs.size, axis.taps.size));
  }
  return count;
}

}  // namespace tw::gpu
