// Winograd's method: where it applies, its matrices, and the type in which it may multiply.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/conv_families.h"
#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/solvers.h"
#include "gpu/transforms.h"

namespace tw::gpu {
namespace {

using winograd::kLargeTile;
using winograd::kSmallTile;

constexpr Index kMostTaps = 3;  // In one residue.

// An axis before `first_axis` is not transformed: its taps are further terms.
Tiling tiling_for(const Lowering& lowering, const Correlation& part, Index tile,
                  int first_axis = 0) {
  std::array<TileSide, kBoxAxes> sides;
  for (int i = first_axis; i < kBoxAxes; ++i) {
    const Index taps =
        even_block(residue_size(in_plain_blocks(part.axes[i + 1], 2, 2).taps), kMostTaps);
    if (taps > 1) sides[i] = {tile, tile - taps + 1, taps};
  }
  return {lowering, part, sides, false};
}

// The matrices of one axis.
struct Algorithm {
  winograd::Matrix inputs, known, unknown;

  Algorithm(const Tiling& tiling, int axis) {
    const auto tile = static_cast<int>(tiling.side(axis).points);
    const auto evaluation = [&](Side side) {
      return winograd::evaluation(tile, static_cast<int>(tiling.extent(side, axis)));
    };
    inputs = winograd::interpolation(tile);
    known = evaluation(tiling.known());
    unknown = winograd::transposed(evaluation(tiling.unknown()));
  }

  // Makes each operand no larger than the largest element that it comes from. The inverse, which is
  // in fp32, takes the factors.
  void prevent_overflow() {
    for (winograd::Matrix* matrix : {&inputs, &known}) {
      for (int point = 0; point < matrix->rows; ++point) {
        float growth = 0;
        for (const float entry : matrix->at[point]) growth += std::abs(entry);
        for (float& entry : matrix->at[point]) entry /= growth;
        for (auto& row : unknown.at) row[point] *= growth;
      }
    }
  }
};

// The variance that rounding an operand adds to the results, beside what it would add to a direct
// sum, for random data. Tiles at the edges do worse, so it looks at a sample of the axis's tiles.
double error_gain(const Tiling& tiling, int axis) {
  constexpr Index kMostSamples = 32;
  const Algorithm algorithm(tiling, axis);
  const TiledAxis& cuts = tiling.nest().axes[axis + 1];
  const bool sums_weights = tiling.unknown() == Side::taps;
  const Index blocks = cuts.outputs.count() * cuts.taps.count(),
              samples = min(blocks, kMostSamples);
  double rounded = 0, direct = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    Index block = sample == samples - 1 ? blocks - 1 : blocks / samples * sample;
    const auto take = [&](const Cut& loop) {
      const Index residue = take_digit(block, loop.residues);
      return loop.first(residue, take_digit(block, loop.blocks));
    };
    const Index tap = take(cuts.taps), output = take(cuts.outputs);
    const auto has_input = [&](int i) {
      return cuts.input(output, tap) + i * cuts.input_gap < static_cast<Address>(cuts.inputs);
    };
    const auto count = [](const Cut& loop, Index first) {
      return clamp(ceil_div(loop.size - first, loop.gap), 0, loop.block);
    };
    Index knowns = count(cuts.taps, tap), unknowns = count(cuts.outputs, output);
    if (sums_weights) std::swap(knowns, unknowns);
    for (int point = 0; point < algorithm.inputs.rows; ++point) {
      double input = 0, known = 0, unknown = 0;
      for (int i = 0; i < algorithm.inputs.rows; ++i) {
        if (has_input(i)) input += std::pow(algorithm.inputs.at[point][i], 2);
        if (i < knowns) known += std::pow(algorithm.known.at[point][i], 2);
        if (i < unknowns) unknown += std::pow(algorithm.unknown.at[i][point], 2);
      }
      rounded += input * known * unknown;
    }
    for (int i = 0; i < knowns; ++i) {
      for (int j = 0; j < unknowns; ++j) direct += has_input(i + j) ? 1 : 0;
    }
  }
  return rounded / std::max(direct, 1.0);
}

// The error bounds leave room for 4.8 roundings to fp16 or 3.6 to bf16, and gradients for twice as
// many. The result takes one, each operand takes the gain, and they add as squares.
bool may_round_operands(const Tiling& tiling, const ConvProblem& conv) {
  constexpr double kMargin = 0.8;
  double gain = 1;
  for (int i = 0; i < kBoxAxes; ++i) {
    if (tiling.side(i).points > 1) gain *= error_gain(tiling, i);
  }
  const double room =
      (conv.dtype() == DType::kF16 ? 4.8 : 3.6) * (conv.direction == Direction::kForward ? 1 : 2);
  return std::sqrt(1 + 2 * gain) <= kMargin * room;
}

TransformMethod method_for(const Tiling& tiling, DType operands) {
  TransformMethod method{.op = "winograd", .operands = operands};
  for (int i = 0; i < kBoxAxes; ++i) {
    if (tiling.side(i).points == 1) continue;
    Algorithm algorithm(tiling, i);
    if (operands == DType::kF16) algorithm.prevent_overflow();
    method.matrices[static_cast<int>(Side::inputs)][i] = algorithm.inputs;
    method.matrices[static_cast<int>(tiling.known())][i] = algorithm.known;
    method.matrices[static_cast<int>(tiling.unknown())][i] = algorithm.unknown;
    method.instructions += 2 * volume(tiling.side(i).points) + 10;
  }
  return method;
}

// In plain fp32, for filters that are wide and high.
std::optional<Configuration> fused_plan(const Lowering& lowering, const Correlation& part,
                                        const Device& device, const Allowance& allowance) {
  constexpr Index kPoints = Index{kSmallTile} * kSmallTile,
                  kSums = kPoints * kFusedSide * kFusedSide;
  // A thread's other instructions: in each step, to find each step's tile, and at the end.
  constexpr double kStaging = 450, kFindingTile = 500, kFinishing = 3000;
  const Tiling tiling = tiling_for(lowering, part, kSmallTile, 1);
  if (tiling.points() != kPoints) return std::nullopt;
  const bool sums_tiles = lowering.sums_weights;
  FusedWinogradArguments a{tiling.fused_arguments(tiling.unknown(), kFusedSide / 2, kFusedSide / 2),
                           tiling.tiles()};
  if (!sums_tiles) {
    const Index channels = round_up(part.channels.size, kFusedStepTerms);
    a.summed = tiling.terms() / a.nest.channels.count() * channels;
    a.nest.channels.blocks = divisor(channels / 2);
  }
  a.rows = sums_tiles ? 2 * tiling.filters() : tiling.tiles();
  a.columns = sums_tiles ? tiling.terms() : tiling.filters();
  a.row_blocks = divisor(ceil_div(a.rows, kFusedSide));
  a.column_blocks = divisor(ceil_div(2 * a.columns, kFusedSide));
  a.steps = ceil_div(a.summed, kFusedStepTerms);
  for (int i = 1; i < kBoxAxes; ++i) a.matrices[i] = Algorithm(tiling, i).unknown;

  const double overhead = kStaging + (sums_tiles ? kFindingTile : 0) + kFinishing / volume(a.steps);
  const Work work{.op = "winograd",
                  .kernel = concat("tw_winograd_fused_", name(part.dtype)),
                  .tiles = part.groups.size * a.row_blocks.value * a.column_blocks.value,
                  .steps = a.steps,
                  .step_flops = 2 * (kSums * kFusedStepTerms + kThreads * overhead),
                  .partial_bytes = 4 * kSums,
                  .bytes = tensor_bytes(part),
                  .multiplier = Multiplier::kFma};
  return plan_fused(tiling, a, quickest_split(device, work, allowance));
}

}  // namespace

Offer winograd_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_winograd(conv); !reason.empty()) return Offer::refuse(reason);
  const Lowering lowering(conv);
  // TF32 rounds as coarsely as fp16. Three bf16 products keep enough bits for the large tile.
  const Allowance for_products{allowance.max_workspace, allowance.tf32 &&
                                                            conv.dtype() == DType::kF32 &&
                                                            tf32_precision(device) == "bf16x3"};
  const DType narrow = precision(device, conv.dtype());
  bool rounds_operands = false;
  const auto in_passes = [&](Index tile) {
    return [&, tile](const Correlation& part) {
      const Tiling tiling = tiling_for(lowering, part, tile);
      const bool rounds =
          tile == kSmallTile && narrow != DType::kF32 && may_round_operands(tiling, conv);
      auto plan = plan_in_passes(tiling, method_for(tiling, rounds ? narrow : DType::kF32), device,
                                 for_products);
      rounds_operands |= rounds && plan.has_value();
      return plan;
    };
  };
  Offer offer;
  const auto add = [&](const char* name, const PartPlanner& planner) {
    if (auto plan = plan_parts(name, lowering, device, allowance, planner)) {
      offer.configurations.push_back(std::move(*plan));
    }
  };
  add("small_passes", in_passes(kSmallTile));
  // The others multiply in fp32, which is no match for 16-bit matrix instructions.
  if (rounds_operands && !offer.configurations.empty()) return offer;
  add("large_passes", in_passes(kLargeTile));
  add("small_fused",
      [&](const Correlation& part) { return fused_plan(lowering, part, device, allowance); });
  if (offer.configurations.empty()) return Offer::refuse("needs more than max_workspace allows");
  return offer;
}

}  // namespace tw::gpu
