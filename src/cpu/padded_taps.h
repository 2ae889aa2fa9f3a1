// When the implicit product leaves out the taps that lie in the padding. With a dilation near the
// image's size, those are most of them. The rules of kernels.h hold here too.
#pragma once

#include "cpu/kernels.h"

namespace tw::cpu {

// Those for which this tap reads an input.
TW_INLINE Interval outputs_inside(const SlidingAxis& axis, Index tap) {
  const Index start = axis.first_input + tap * axis.dilation;
  return {ceil_div(max(-start, 0), axis.stride),
          min(ceil_div(max(axis.inputs - start, 0), axis.stride), axis.outputs.size)};
}

// The share of its taps that a tile multiplies; one if too few are left out to repay the search.
TW_INLINE double multiplied_share(const Correlation& nest) {
  constexpr Index kMostTaps = 64, kLeastChannels = 16;  // A tile has a bit for each tap.
  constexpr double kMostShare = 0.85, kLeastSkippedTerms = 45;
  if (nest.empty() || nest.taps() == 0 || nest.taps() > kMostTaps ||
      nest.channels.size < kLeastChannels) {
    return 1;
  }
  double share = 1;
  for (const SlidingAxis& axis : nest.axes) {
    double needed = 0;
    for (Index tap = 0; tap < axis.taps.size; ++tap) {
      needed += static_cast<double>(outputs_inside(axis, tap).size());
    }
    share *= needed / static_cast<double>(axis.outputs.size) / static_cast<double>(axis.taps.size);
  }
  // Pixels that need the same taps go together. There are about as many such sets as taps, and a
  // tile that straddles two needs the taps of both.
  share *= 1 + static_cast<double>(nest.taps() * kTileRows) / 3 /
                   static_cast<double>(min(nest.pixels(), kBlockRows / 2));
  const double skipped = (1 - share) * static_cast<double>(nest.taps() * nest.channels.size);
  return share < kMostShare && skipped >= kLeastSkippedTerms ? share : 1;
}

}  // namespace tw::cpu
