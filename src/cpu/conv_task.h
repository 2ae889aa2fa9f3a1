// How a convolution's loop nest is cut, and the task that its kernels take. The rules of kernels.h
// hold here too.
#pragma once

#include <cstddef>

#include "core/correlation.h"

namespace tw::cpu {

// Cuts a loop into its remainders modulo `gap`, and each of those into blocks of at most `most`.
struct Slicing {
  Index most = 1, gap = 1;

  TW_INLINE Index remainders(const Loop& loop) const { return clamp(loop.size, 1, gap); }
  TW_INLINE Index longest(const Loop& loop) const { return max(ceil_div(loop.size, gap), 1); }
  TW_INLINE Index blocks(const Loop& loop) const { return ceil_div(longest(loop), most); }
  TW_INLINE Index count(const Loop& loop) const { return remainders(loop) * blocks(loop); }

  // The start of the slice that the lowest digits of `index` name. Takes those digits.
  TW_INLINE Index take(const Loop& loop, Index& index) const {
    if (index == 0) return 0;
    const Index block = take_digit(index, blocks(loop));
    return block * most * gap + take_digit(index, remainders(loop));
  }
};

// Cuts a nest in three independent ways: into sets of filters, boxes of outputs and blocks of
// terms. Each way gives at least one piece, and some pieces may be empty.
struct Cut {
  Slicing groups, filters, channels;
  Slicing outputs[kSlidingAxes], taps[kSlidingAxes];
  bool joins_phases = false;  // Whether a set has its filters in every stride phase, or in one.

  TW_INLINE Index filter_sets(const Correlation& nest) const {
    return filters.count(nest.filters) * (joins_phases ? 1 : nest.phase_count()) *
           groups.count(nest.groups);
  }
  TW_INLINE Index boxes(const Correlation& nest) const {
    Index count = 1;
    for (int a = 0; a < kSlidingAxes; ++a) count *= outputs[a].count(nest.axes[a].outputs);
    return count;
  }
  TW_INLINE Index term_blocks(const Correlation& nest) const {
    Index count = channels.count(nest.channels);
    for (int a = 0; a < kSlidingAxes; ++a) count *= taps[a].count(nest.axes[a].taps);
    return count;
  }

  TW_INLINE Correlation filter_set(Correlation nest, Index index) const {
    nest.filters.narrow(nest.origin, filters.take(nest.filters, index), filters.most);
    for (Loop& phases : nest.phases) {
      if (!joins_phases) phases.narrow(nest.origin, take_digit(index, phases.size), 1);
    }
    nest.groups.narrow(nest.origin, groups.take(nest.groups, index), groups.most);
    return nest;
  }
  TW_INLINE Correlation box(Correlation nest, Index index) const {
    for (int a = kSlidingAxes - 1; a >= 0; --a) {
      SlidingAxis& axis = nest.axes[a];
      axis.narrow_outputs(nest.origin, outputs[a].take(axis.outputs, index), outputs[a].most,
                          outputs[a].gap);
    }
    return nest;
  }
  // The channels go round first, so that neighbouring blocks have the same windows.
  TW_INLINE Correlation term_block(Correlation nest, Index index) const {
    nest.channels.narrow(nest.origin, channels.take(nest.channels, index), channels.most);
    for (int a = kSlidingAxes - 1; a >= 0; --a) {
      SlidingAxis& axis = nest.axes[a];
      axis.narrow_taps(nest.origin, taps[a].take(axis.taps, index), taps[a].most, taps[a].gap);
    }
    return nest;
  }

  TW_INLINE Index box_pixels() const {
    return outputs[0].most * outputs[1].most * outputs[2].most * outputs[3].most;
  }
  TW_INLINE Index block_taps() const { return taps[1].most * taps[2].most * taps[3].most; }
};

// The inputs under one axis of a box can be packed as the whole lattice that they lie on, or as one
// run of outputs for each tap.
TW_INLINE constexpr Index lattice_spacing(const SlidingAxis& axis) {
  if (axis.outputs.size < 2 || axis.taps.size < 2) return max(axis.stride, axis.dilation);
  Index spacing = axis.stride;
  for (Index other = axis.dilation; other != 0;) {
    const Index rest = spacing % other;
    spacing = other;
    other = rest;
  }
  return spacing;
}

TW_INLINE Index lattice_length(const SlidingAxis& axis) {
  return (axis.range() - 1) / lattice_spacing(axis) + 1;
}

// The lattice, unless it is the longer, or consecutive outputs must read consecutive words.
TW_INLINE bool packs_lattice(const SlidingAxis& axis, bool consecutive) {
  return lattice_length(axis) <= axis.outputs.size * axis.taps.size &&
         (!consecutive || axis.outputs.size < 2 || axis.stride == lattice_spacing(axis));
}

// What lies across the lanes of a vector.
enum class Lanes { kFilters, kGroups, kPixels };

// A transform along each spatial axis, on tiles of so many points. One point means none.
struct Transforms {
  bool fourier = false;  // Otherwise Winograd's.
  Index points[3] = {1, 1, 1};
  Index strip_lines = 1;  // The lines of filters that fill the multiply's tile.

  // A real FFT has two real bins, and each complex bin takes three real products.
  TW_INLINE Index products(int axis) const {
    return fourier && points[axis] > 1 ? 3 * points[axis] / 2 - 1 : points[axis];
  }
  TW_INLINE Index products() const { return products(0) * products(1) * products(2); }
};

// One set of filters on a range of boxes. For a weight gradient, also one block of terms.
struct ConvTask {
  Correlation nest;
  Cut cut;
  Index first_box = 0, end_box = 0;
  Lanes lanes = Lanes::kFilters;
  Transforms transforms{};
  // Only for the banded kernel: input i lies at i times this, and there are zeros between.
  Index input_spacing[kSlidingAxes] = {1, 1, 1, 1};

  // The nest's origin counts from these. The bias and the addend may be null.
  const std::byte *input = nullptr, *bias = nullptr, *addend = nullptr;
  std::byte *weight = nullptr, *output = nullptr;
  DType result_dtype = DType::kF32;  // The nest's, except for part of a split sum.
};

}  // namespace tw::cpu
