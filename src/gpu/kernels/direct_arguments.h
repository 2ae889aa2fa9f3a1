// The arguments of the direct kernels.
//
// A thread has a unit, which is a few groups, channels or filters, and slides along the nest's last
// axis. The threads of a workgroup that share a unit are its workers, and take different outputs.
#pragma once

#include "gpu/kernels/tiled_nest.h"

namespace tw::gpu {

constexpr int kStagedWeights = 3072, kMostStagedSteps = 64;  // In LDS at once.

// What a unit holds. Those named for a chunk load aligned chunks, as does a weight gradient's
// eight_filters.
enum class Unit { single, long_single, four_filters, eight_filters, group_chunk, channel_chunk };

struct UnitShape {
  int groups = 1, channels = 1, filters = 1;
  int run = 4, taps = 4;  // The outputs and taps of the last axis that share one step's loads.

  TW_INLINE constexpr int inputs() const { return groups * channels; }
  TW_INLINE constexpr int outputs() const { return groups * filters; }
  TW_INLINE constexpr int weights() const { return groups * channels * filters; }
};

TW_INLINE constexpr UnitShape shape_of(Unit unit, int chunk, bool sums_weights) {
  switch (unit) {
    case Unit::long_single:
      return {.run = sums_weights ? 8 : 16, .taps = 8};
    case Unit::four_filters:
      return {.filters = 4, .run = 8};
    case Unit::eight_filters:
      return {.filters = 8};
    case Unit::group_chunk:
      return {.groups = chunk, .run = 32 / chunk};
    case Unit::channel_chunk:
      return {.channels = chunk, .filters = sums_weights ? 1 : 4};
    default:
      return {.run = 8};
  }
}

struct DirectArguments {
  Pass pass;
  TiledNest nest;
  Index units = 0, strips = 0;  // In all. A strip is a block of the last axis: a few runs.
  Index steps = 0, split_steps = 0;
  Divisor unit_blocks;
  int staged_steps = 1;  // Whose weights are in LDS at once.
  // A workgroup has a slot for each of its units. If outputs sum over chunks of channels, its slots
  // share one unit and take turns at the chunks.
  int slots = 1, workers = 1;
  Divisor inner_threads;  // The count of whichever of those two varies between neighbours.
  bool is_bf16 = false;
  bool slots_inner = false;   // As suits channels-last data.
  bool strips_inner = false;  // Whether neighbouring workers lie along the last axis.
  bool output_in_chunks = false, addend_in_chunks = false;
};

}  // namespace tw::gpu
