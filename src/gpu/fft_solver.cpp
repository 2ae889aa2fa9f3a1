// Convolution by FFT over overlapping tiles: the tile's size, and whether to fuse the passes.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "core/conv_families.h"
#include "gpu/grid.h"
#include "gpu/solvers.h"
#include "gpu/transforms.h"

namespace tw::gpu {
namespace {

using Sides = std::array<TileSide, kBoxAxes>;

constexpr Index kMostPassPoints = kTilePairs / 4;  // Four lanes fill a sector of the workspace.
constexpr Index kMostTurns = 8;

// For one pair.
double transform_instructions(Index points) {
  return 14 * volume(std::countr_zero(static_cast<std::uint64_t>(points)));
}

// The sizes of the products at one point of the spectrum.
struct Counts {
  double tiles = 1, terms = 1, filters = 1;
};

struct SideOption {
  TileSide side;
  double tiles, tap_blocks;
};

// For each power of two, the blocks that need the fewest transforms of that size.
std::vector<SideOption> side_options(const SlidingAxis& axis, Index halves) {
  const TiledAxis lattice = in_plain_blocks(axis, 2, 2);
  const Index taps = residue_size(lattice.taps), outputs = residue_size(lattice.outputs);
  const auto option = [&](Index points, Index most_taps) {
    const Index block = even_block(taps, most_taps);
    const Index half = min(points - block + 1, ceil_div(outputs, halves));
    return SideOption{{points, half, block},
                      volume(lattice.outputs.gap, ceil_div(outputs, halves * half)),
                      volume(lattice.taps.gap, ceil_div(taps, block))};
  };
  if (taps == 1) return {option(1, 1)};
  std::vector<SideOption> options;
  for (Index points = 4; points <= kTilePairs; points *= 2) {
    const SideOption cut = option(points, points / 2), whole = option(points, points - 1);
    options.push_back(cut.tiles * cut.tap_blocks < whole.tiles * whole.tap_blocks ? cut : whole);
    if (points >= ceil_div(outputs, halves) + taps - 1) break;
  }
  return options;
}

// The tile with the fewest instructions, given cost(counts, instructions of a transform) for one
// point.
Sides choose_sides(const Correlation& part, Index most_points, const auto& cost) {
  const auto depths = side_options(part.axes[1], 1), heights = side_options(part.axes[2], 1),
             widths = side_options(part.axes[3], 2);
  Sides best;
  double least = std::numeric_limits<double>::infinity();
  for (const SideOption& d : depths) {
    for (const SideOption& h : heights) {
      for (const SideOption& w : widths) {
        const Index points = d.side.points * h.side.points * w.side.points;
        if (points > most_points) break;
        const Counts counts{volume(part.axes[0].outputs.size, d.tiles, h.tiles, w.tiles),
                            volume(part.channels.size, d.tap_blocks, h.tap_blocks, w.tap_blocks),
                            volume(part.filters.size, part.phase_count())};
        const double instructions =
            volume(points) * cost(counts, kPairInstructions + transform_instructions(points));
        if (instructions < least) best = {d.side, h.side, w.side};
        least = std::min(least, instructions);
      }
    }
  }
  return best;
}

std::optional<Configuration> plan_of_passes(const Lowering& lowering, const Correlation& part,
                                            const Device& device, const Allowance& allowance) {
  // Writing a pair to the workspace and reading it back takes as long as this many instructions.
  constexpr double kRoundTrip = 80, kProductSide = 64, kProductStep = 16;
  const auto padded = [](double size, double unit) { return std::ceil(size / unit) * unit; };
  const auto cost = [&](const Counts& n, double transform) {
    const bool sums_tiles = lowering.sums_weights;
    return (transform + kRoundTrip) * (n.tiles * (n.terms + n.filters) + 2 * n.terms * n.filters) +
           padded(n.tiles, sums_tiles ? kProductStep : kProductSide) *
               padded(2 * n.terms, sums_tiles ? kProductSide : kProductStep) *
               padded(2 * n.filters, kProductSide);
  };
  const Tiling tiling(lowering, part, choose_sides(part, kMostPassPoints, cost), true);
  return plan_in_passes(tiling,
                        {.op = "fft", .instructions = transform_instructions(tiling.points())},
                        device, {.max_workspace = allowance.max_workspace});
}

Configuration fused_plan(const Lowering& lowering, const Correlation& part, const Device& device,
                         const Allowance& allowance) {
  const bool sums_tiles = lowering.sums_weights;
  const auto cost = [&](const Counts& n, double transform) {
    return transform * (2 * n.tiles * n.terms + (sums_tiles ? n.terms : n.tiles));
  };
  const Tiling tiling(lowering, part, choose_sides(part, kTilePairs, cost), true);
  FusedFftArguments a{
      tiling.fused_arguments(Side::inputs, sums_tiles ? tiling.terms() : tiling.tiles(),
                             tiling.filters() * part.groups.size),
      divisor(tiling.filters())};
  a.steps = sums_tiles ? tiling.tiles() : tiling.terms();

  const double pairs = volume(a.points << a.seating.lane_bits());
  const auto transform = [&](Side side) {
    return tiling.carrying_instructions(side, a.seating) + pairs * transform_instructions(a.points);
  };
  const double each_turn = transform(Side::inputs) + transform(tiling.unknown()) / volume(a.steps);
  const auto work_for = [&](Index turns) {
    return Work{.op = "fft",
                .kernel = "tw_fft_fused",
                .tiles = a.column_blocks.value * ceil_div(a.row_blocks.value, turns),
                .steps = a.steps,
                .step_flops = 2 * (transform(tiling.known()) + volume(turns) * each_turn),
                .efficiency = kTransformEfficiency,
                .partial_bytes = Index{8} * kTilePairs,
                .partial_share = pairs / kTilePairs,
                .bytes = tensor_bytes(part),
                .multiplier = Multiplier::kFma};
  };
  Grid best = quickest_split(device, work_for(1), allowance);
  for (int turns = 2; a.steps == 1 && turns <= kMostTurns; turns *= 2) {
    const Grid grid(device, work_for(turns), 1);
    if (grid.seconds() >= best.seconds()) break;
    best = grid;
    a.turns = turns;
  }
  return plan_fused(tiling, a, best);
}

}  // namespace

Offer fft_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_fft(conv); !reason.empty()) return Offer::refuse(reason);
  const Lowering lowering(conv);
  std::string name = "fused";
  // Wherever one of the two forms is good, the other is far behind.
  const auto plan_part = [&](const Correlation& part) {
    Configuration best = fused_plan(lowering, part, device, allowance);
    auto passes = plan_of_passes(lowering, part, device, allowance);
    if (passes && passes->seconds < best.seconds) best = std::move(*passes);
    name = best.name;
    return best;
  };
  Configuration whole = *plan_parts("", lowering, device, allowance, plan_part);
  whole.name = name;
  return {{std::move(whole)}};
}

}  // namespace tw::gpu
