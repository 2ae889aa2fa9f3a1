// The limits of the banded kernels, and where they keep a plane. The solver cuts a nest to fit.
#pragma once

#include "cpu/cache_line.h"
#include "cpu/conv_task.h"

namespace tw::cpu {

// A tile of outputs is a band of rows, by one cache line of lanes.
constexpr int kBandRows = 4, kBandLanes = kLineWords;
// The most on each axis.
constexpr int kBandStride = 2;
constexpr int kBandTaps = 5;       // Of a depthwise layer.
constexpr int kBandGroupTaps = 3;  // Of wider groups.
// With filters across the lanes, each half of a tile may belong to a group of its own.
constexpr Index kHalfTile = kBandLanes / 2;

// For one task.
constexpr Index kBandStops = 2048;  // Tiles in a band.
constexpr Index kBandFilters = 256, kBandWeights = 64 << 10;
constexpr Index kPlaneWords = 512 << 10;  // For a copy of its inputs, and again of its outputs.

// The steps in a copy of a plane, in words.
struct PlaneSteps {
  Index pixel, row;
};

TW_INLINE PlaneSteps input_steps(const ConvTask& task, Index groups) {
  const SlidingAxis& width = task.nest.axes[3];
  if (task.lanes == Lanes::kPixels) return {1, round_up(width.range(), kBandLanes)};
  const Index channels = round_up(groups * task.nest.channels.size, kBandLanes);
  if (task.lanes == Lanes::kGroups) return {channels, width.inputs * channels};
  // Tiles of filters read a line once for each channel, so odd steps keep the lines in the cache.
  return {padded_step(channels), padded_step(width.inputs * padded_step(channels))};
}

TW_INLINE PlaneSteps output_steps(const ConvTask& task, Index groups) {
  const Index pixel =
      task.lanes == Lanes::kPixels ? 1 : round_up(groups * task.nest.filters.size, kBandLanes);
  return {pixel, task.nest.axes[3].outputs.size * pixel};
}

// The most rows of the input that so many rows of outputs read.
TW_INLINE Index rows_under(const ConvTask& task, Index rows) {
  const SlidingAxis& height = task.nest.axes[2];
  return min(ceil_div((rows - 1) * height.stride + height.taps.size, task.input_spacing[2]),
             height.inputs);
}

// Whether tiles can use a tensor where it lies, given the byte step between their lanes.
TW_INLINE bool lies_in_lanes(const Correlation& nest, Index lanes, Index step) {
  return nest.dtype == DType::kF32 && lanes >= kBandLanes && step == 4;
}

}  // namespace tw::cpu
