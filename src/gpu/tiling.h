// What the direct, Winograd and FFT solvers share: cutting a nest into blocks, and planning a whole
// convolution from plans for its parts.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/lowering.h"
#include "core/offer.h"
#include "gpu/device.h"
#include "gpu/kernels/tiled_nest.h"

namespace tw::gpu {

Cut cut(const Loop& loop, Index block = 1, Index gap = 1);

// The most indices that the cut loop has in one residue.
inline Index residue_size(const Cut& cut) { return ceil_div(cut.size, cut.gap); }

// Blocks of outputs and of taps that make plain correlations.
TiledAxis in_plain_blocks(const SlidingAxis& axis, Index outputs, Index taps);

// Every loop is cut into single indices.
TiledNest tiled(const Correlation& nest);

// Sets the addresses of a nest with this origin.
void bind(TiledNest& nest, const Offsets& origin, const Slots& slots, const Buffers& buffers);

// The bytes of the nest's three tensors, which any method must move.
double tensor_bytes(const Correlation& nest);

constexpr Index kLineBytes = 64;

// For the estimates: the cost of one load or store, with lanes this many bytes apart.
double access_instructions(double spacing);

using PartPlanner = std::function<std::optional<Configuration>(const Correlation&)>;

// The planner is shown the parts that have something to multiply. The general kernels do the rest,
// and the bias gradient. Empty if the planner has nothing for some part.
std::optional<Configuration> plan_parts(std::string name, const Lowering& lowering,
                                        const Device& device, const Allowance& allowance,
                                        const PartPlanner& planner);

}  // namespace tw::gpu
