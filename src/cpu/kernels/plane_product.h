// The middle of a transformed convolution: one matrix product for each of a tile's products.
#pragma once

#include "cpu/kernels/prefetch.h"
#include "cpu/transform_layout.h"

namespace tw::cpu::TW_ISA {

// The left operand is the transformed input, [line of channels][tile]. The sum runs over its
// channels, or for a weight gradient over its tiles. The other two are [line of filters][item].
struct PlaneProduct {
  const TransformLayout& layout;
  Index products;
  const float *left, *right;
  float* sums;
  Index tiles, channels, filters;
  bool sums_tiles, add;
};

void multiply_planes(const PlaneProduct& product, PrefetchQueue& queue);

// The same lane by lane, where the lanes hold groups of one channel and one filter.
void multiply_lanes(const PlaneProduct& product);

}  // namespace tw::cpu::TW_ISA
