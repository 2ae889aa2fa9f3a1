// The linear maps of Winograd's method and of the FFT. Along one axis, both compute
//
//   outputs = evaluateᵀ(evaluate(taps) ⊙ interpolate(inputs))
//
// and the weight gradient is the same with taps and outputs exchanged. More axes nest the maps.
#pragma once

#include "cpu/kernels/vector.h"
#include "cpu/transform_layout.h"

namespace tw::cpu::TW_ISA {

enum class Map { kInterpolate, kEvaluate, kEvaluateTransposed };

// `count` sequences of lines. A sequence's lines are `step` words apart, and the next is `next` on.
struct Walk {
  const float* from;
  Index from_step, from_next;
  float* to;
  Index to_step, to_next;
  Index count;
};

struct Complex {
  Vec re, im;
};

// What the FFTs of one size need.
struct FourierTables {
  void fill(Index points);

  float cosines[kMostFourierPoints], sines[kMostFourierPoints];  // Of 2πk / points.
  std::int32_t reversed[kMostFourierPoints / 2];  // Each index, with its bits reversed.
};

struct FourierBuffers {
  FourierTables tables[3];
  alignas(64) Complex values[kMostFourierPoints / 2];
};

struct AxisMap {
  void (*apply)(const AxisMap&, const Walk&);
  Index points;
  Index inputs, outputs;  // The lengths of the sequences that it takes and gives.
  const FourierTables* tables;
  Complex* values;
};

// `length` is the number of taps or outputs that an evaluation takes.
AxisMap winograd_map(Map map, Index points, Index length);
AxisMap fourier_map(Map map, Index points, Index length, const FourierTables& tables,
                    Complex* values);

// Tiles of lines: a step for each spatial axis, and the step to the next tile.
struct TileGrid {
  float* data;
  Index steps[3], next;
};

// One map along each axis that has a transform.
class NestedMap {
 public:
  // `between_axes` holds what one axis passes to the next, for `batch` tiles.
  NestedMap(Map map, const Transforms& transforms, const Index (&lengths)[3],
            FourierBuffers& fourier, float* between_axes, Index batch);

  void apply(TileGrid from, TileGrid to, Index tiles) const;

 private:
  void apply_from(int level, const TileGrid& from, const TileGrid& to, Index tiles,
                  float* room) const;

  AxisMap maps_[3] = {};
  int axes_[3] = {}, levels_ = 0;
  bool to_products_;
  float* between_axes_;
  Index batch_;
};

}  // namespace tw::cpu::TW_ISA
