// Where the direct kernels keep a block's operands, in words. The solver cuts a nest to fit.
#pragma once

#include "cpu/conv_task.h"

namespace tw::cpu {

// Sized to stay in the L2 cache together.
constexpr Index kDirectWords = 48 << 10;  // For each of the patch, the outputs and the weights.
constexpr Index kDirectVectors = 2048, kDirectTerms = 1024;
constexpr Index kDirectTileFilters = 3, kDirectMostRows = 9;

// A tile that slides holds its outputs and the taps in registers.
constexpr int kSlideOutputs = 8, kSlideTaps = 7;
TW_INLINE constexpr int sliding_axis(Lanes across) { return across == Lanes::kGroups ? 3 : 2; }

// How many tiles of a slide are one output short, so that the rest come out even. Zero if no number
// would do: the slide then ends in small tiles, which wait on the multiply's latency.
TW_INLINE constexpr Index shortened_tiles(Index outputs) {
  const Index spare = round_up(outputs, kSlideOutputs) - outputs;
  return spare <= ceil_div(outputs, kSlideOutputs) ? spare : 0;
}

// How many taps a window moves for each output; zero if tiles cannot slide. Tiles of groups gain
// even from one tap or a stride of two, since sliding lets them use the tensors in place.
TW_INLINE Index slide_stride(const Correlation& nest, Lanes across) {
  const SlidingAxis& axis = nest.axes[sliding_axis(across)];
  const bool by_group = across == Lanes::kGroups;
  if (axis.outputs.size < 3) return 0;
  if (axis.taps.size == 1) return by_group ? 1 : 0;
  if (axis.stride == axis.dilation) return 1;
  return by_group && axis.stride == 2 * axis.dilation ? 2 : 0;
}

// Whether tiles of groups can slide over the input where it lies, with no patch.
TW_INLINE bool reads_in_place(const Correlation& nest, Index lanes) {
  // Pixels that are a multiple of this many bytes apart crowd into a few of the L1 cache's sets.
  constexpr Index kCrowdingStride = 512;
  const Index stride = nest.axes[3].input_stride;
  return nest.dtype == DType::kF32 && nest.groups.step.input == 4 && nest.groups.size >= lanes &&
         slide_stride(nest, Lanes::kGroups) > 0 && stride > 0 && stride % kCrowdingStride != 0;
}

// With groups across the lanes, a pixel holds every group. With pixels across them, each group has
// a plane of its own, whose rows are whole vectors.
struct DirectLayout {
  Index pixel_step;
  Index vectors;     // Of one filter's outputs, for one group or one vector of groups.
  Index group_step;  // In the outputs.
  Index filter_step;

  TW_INLINE DirectLayout(Lanes across, Index lanes, Index groups, Index rows, Index width) {
    if (across == Lanes::kGroups) {
      // Pixels a multiple of four cache lines apart would crowd a few cache sets.
      pixel_step = round_up(groups, lanes) + (round_up(groups, lanes) % 64 == 0 ? 16 : 0);
      vectors = rows * width;
      group_step = 1;
      filter_step = (vectors + kDirectMostRows) * pixel_step;
    } else {
      pixel_step = 1;
      vectors = rows * ceil_div(width, lanes);
      group_step = (vectors + kDirectMostRows) * lanes;
      filter_step = groups * group_step;
    }
  }
};

}  // namespace tw::cpu
