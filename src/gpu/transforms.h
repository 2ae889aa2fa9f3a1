// What Winograd's method and the FFT share on the host: their boxes, and the passes that transform
// them, multiply the spectra and transform the result back.
#pragma once

#include <array>
#include <optional>

#include "gpu/grid.h"
#include "gpu/kernels/transform_arguments.h"
#include "gpu/tiling.h"

namespace tw::gpu {

// A transform of `points` that relates blocks of these many outputs and taps along one axis.
struct TileSide {
  Index points = 1, outputs = 1, taps = 1;
};

// One part of a convolution, cut for one method.
class Tiling {
 public:
  Tiling(const Lowering& lowering, const Correlation& part,
         const std::array<TileSide, kBoxAxes>& sides, bool complex);

  const TiledNest& nest() const { return nest_; }
  const TileSide& side(int axis) const { return sides_[axis]; }
  bool complex() const { return complex_; }
  Side known() const { return sums_weights_ ? Side::outputs : Side::taps; }
  Side unknown() const { return sums_weights_ ? Side::taps : Side::outputs; }

  // Terms and filters count pairs, if that is how they travel.
  Index points() const;
  Index tiles() const;
  Index terms() const { return terms_; }
  Index filters() const { return filters_; }

  Index extent(Side side, int axis) const;
  BoxLayout box(Side side) const;

  // For tasks that share out a matrix of this side's boxes.
  TileArguments arguments(Side side, Index rows, Index columns) const;

  FusedArguments fused_arguments(Side seated, Index rows, Index columns) const;

  // For the estimates: a workgroup's instructions to carry its boxes between a tensor and LDS.
  double carrying_instructions(Side side, const Seating& seating) const;

  // Gives a function that sets the addresses of a copy of the nest.
  auto binder() const {
    return [origin = origin_, slots = slots_](TiledNest& nest, const Buffers& buffers) {
      bind(nest, origin, slots, buffers);
    };
  }

 private:
  bool is_channels_last(Side side) const;
  Seating seating(Side side, Index rows, Index columns) const;

  TiledNest nest_;
  Offsets origin_;
  Slots slots_;
  std::array<TileSide, kBoxAxes> sides_;
  bool sums_weights_, complex_;
  Index terms_, filters_;
};

struct TransformMethod {
  std::string_view op;
  DType operands = DType::kF32;                 // Of the products.
  double instructions = 0;                      // That transform one pair.
  winograd::Matrix matrices[3][kBoxAxes] = {};  // For each Side.
};

// Empty if not even the smallest chunks fit in the workspace.
std::optional<Configuration> plan_in_passes(const Tiling& tiling, const TransformMethod& method,
                                            const Device& device, const Allowance& allowance);

// One task merges all the parts of a fused kernel's tile, so fewer splits may be quicker than those
// that fill the device.
Grid quickest_split(const Device& device, const Work& work, const Allowance& allowance);

template <class Arguments>
Configuration plan_fused(const Tiling& tiling, Arguments arguments, const Grid& grid) {
  arguments.split_steps = grid.split_steps();
  return configure("fused", grid,
                   [arguments, bind = tiling.binder()](const Buffers& buffers, const Queue&) {
                     Arguments bound = arguments;
                     bind(bound.nest, buffers);
                     return bound;
                   });
}

// For the estimates: a thread's instructions to find a box, and to find a pair in it; and the share
// of the time in which kernels that keep meeting at barriers issue any.
constexpr double kBoxInstructions = 400, kPairInstructions = 50, kTransformEfficiency = 0.7;

}  // namespace tw::gpu
