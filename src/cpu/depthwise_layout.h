// The limits of the depthwise kernels. The solver cuts a nest to fit.
#pragma once

#include "cpu/conv_task.h"

namespace tw::cpu {

// A tile of outputs is a band of rows, by one cache line of groups or of pixels.
constexpr int kBandRows = 4, kBandLanes = 16;
constexpr int kDepthwiseTaps = 5, kDepthwiseStride = 2;  // The most, on each axis.
constexpr Index kDepthwiseWidth = 1024, kDepthwiseGroups = 256;
constexpr Index kDepthwiseStops = 2048;       // Tiles in a band.
constexpr Index kDepthwiseWords = 256 << 10;  // For a copy of one image's inputs, or outputs.

// Whether tiles can use a tensor where it lies, given the byte step between their lanes.
TW_INLINE bool lies_in_lanes(const Correlation& nest, Index lanes, Index step) {
  return nest.dtype == DType::kF32 && lanes >= kBandLanes && step == 4;
}

// The most rows of the input that so many rows of outputs read.
TW_INLINE Index rows_under(const ConvTask& task, Index rows) {
  const SlidingAxis& height = task.nest.axes[2];
  return min(ceil_div((rows - 1) * height.stride + height.taps.size, task.input_spacing[2]),
             height.inputs);
}

}  // namespace tw::cpu
