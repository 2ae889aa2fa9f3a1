#include "gpu/transforms.h"

#include <algorithm>
#include <cstdlib>

namespace tw::gpu {
namespace {

// Lanes along the columns: enough for whole lines of a channels-last tensor, or of the workspace.
constexpr int kWideColumnBits = 5, kNarrowColumnBits = 3;

SmallDivisor small_divisor(Index value) {
  return {static_cast<int>(value), 1 / static_cast<float>(value)};
}

}  // namespace

Tiling::Tiling(const Lowering& lowering, const Correlation& part,
               const std::array<TileSide, kBoxAxes>& sides, bool complex)
    : nest_(tiled(part)),
      origin_(part.origin),
      slots_(lowering.slots),
      sides_(sides),
      sums_weights_(lowering.sums_weights),
      complex_(complex) {
  nest_.channels = cut(part.channels, complex ? 1 : 2);
  nest_.filters = cut(part.filters, complex ? 1 : 2);
  terms_ = nest_.channels.count();
  filters_ = nest_.filters.count() * part.phase_count();
  for (int i = 0; i < kBoxAxes; ++i) {
    const SlidingAxis& given = part.axes[i + 1];
    const Index halves = complex && i == kBoxAxes - 1 ? 2 : 1;
    TiledAxis& axis = nest_.axes[i + 1];
    axis = in_plain_blocks(given, halves * sides[i].outputs, sides[i].taps);
    // Inputs past the last window would only add rounding errors.
    axis.inputs = clamp(given.first_input + given.range(), 0, given.inputs);
    terms_ *= axis.taps.count();
  }
}

Index Tiling::points() const { return sides_[0].points * sides_[1].points * sides_[2].points; }

Index Tiling::tiles() const {
  Index count = 1;
  for (const TiledAxis& axis : nest_.axes) count *= axis.outputs.count();
  return count;
}

Index Tiling::extent(Side side, int axis) const {
  const TileSide& tile = sides_[axis];
  if (side == Side::inputs) return tile.outputs + tile.taps - 1;
  return side == Side::taps ? tile.taps : tile.outputs;
}

BoxLayout Tiling::box(Side side) const {
  BoxLayout box;
  box.side = side;
  for (int i = 0; i < kBoxAxes; ++i) {
    const TiledAxis& axis = nest_.axes[i + 1];
    const Cut& own = side == Side::taps ? axis.taps : axis.outputs;
    const bool inputs = side == Side::inputs;
    const Address gap = inputs ? axis.input_gap : own.gap;
    const Index step = inputs               ? axis.input_stride
                       : side == Side::taps ? own.step.weight
                                            : own.step.output;
    box.axes[i] = {.extent = small_divisor(extent(side, i)),
                   .gap = divisor(static_cast<Index>(gap)),
                   .size = inputs ? axis.inputs : own.size,
                   .step = gap * step,
                   .addend_step = gap * own.step.addend};
  }
  if (complex_) {
    const BoxLayout::Axis& last = box.axes[kBoxAxes - 1];
    const Index half = sides_.back().outputs;
    box.second_shift = static_cast<int>(half);
    box.second_step = half * last.step;
    box.second_addend_step = half * last.addend_step;
  } else {
    const Offsets& next = (side == Side::outputs ? nest_.filters : nest_.channels).step;
    box.second_step = side == Side::inputs ? next.input
                      : side == Side::taps ? next.weight
                                           : next.output;
    box.second_addend_step = next.addend;
    box.second_bias_step = next.bias;
  }
  return box;
}

bool Tiling::is_channels_last(Side side) const {
  const Cut& own = side == Side::outputs ? nest_.filters : nest_.channels;
  const Offsets& across = (own.size > 1 ? own : nest_.groups).step;
  const TiledAxis& last = nest_.axes[kSlidingAxes - 1];
  return side == Side::inputs ? std::abs(across.input) < std::abs(last.input_stride)
         : side == Side::taps ? std::abs(across.weight) <= std::abs(last.taps.step.weight)
                              : std::abs(across.output) < std::abs(last.outputs.step.output);
}

// Neighbouring threads take whatever lies closest together in the tensor.
Seating Tiling::seating(Side side, Index rows, Index columns) const {
  const bool channels_last = is_channels_last(side);
  const int thread_bits = bits_to_hold(kThreads);
  const int room = std::min(bits_to_hold(kTilePairs) - bits_to_hold(points()), thread_bits);
  const int wanted = channels_last || side == Side::taps ? kWideColumnBits : kNarrowColumnBits;

  Seating s;
  s.column_bits =
      std::min({std::max(wanted, room - bits_to_hold(rows)), room, bits_to_hold(columns)});
  s.row_bits = std::min(room - s.column_bits, bits_to_hold(rows));
  const int worker_bits = thread_bits - s.lane_bits();
  if (channels_last) {
    s.worker_shift = s.column_bits;
    s.row_shift = s.column_bits + worker_bits;
  } else if (side == Side::taps) {
    s.column_shift = worker_bits;
    s.row_shift = worker_bits + s.column_bits;
  } else {
    s.row_shift = worker_bits;
    s.column_shift = worker_bits + s.row_bits;
  }
  return s;
}

TileArguments Tiling::arguments(Side side, Index rows, Index columns) const {
  TileArguments a;
  a.nest = nest_;
  for (int i = 0; i < kBoxAxes; ++i) a.sides[i] = small_divisor(sides_[i].points);
  a.points = static_cast<int>(points());
  a.seating = seating(side, rows, columns);
  a.row_blocks = divisor(ceil_div(rows, Index{1} << a.seating.row_bits));
  a.column_blocks = divisor(ceil_div(columns, Index{1} << a.seating.column_bits));
  a.rows = rows;
  a.columns = columns;
  return a;
}

FusedArguments Tiling::fused_arguments(Side seated, Index rows, Index columns) const {
  return {arguments(seated, rows, columns), box(Side::inputs), box(known()), box(unknown())};
}

double Tiling::carrying_instructions(Side side, const Seating& seating) const {
  // The threads that share a line of the tensor.
  const Index together = is_channels_last(side)
                             ? Index{1} << seating.column_bits
                             : min(extent(side, kBoxAxes - 1), kThreads >> seating.lane_bits())
                                   << (complex_ ? 0 : seating.row_bits);
  const double spacing = std::max(kLineBytes / volume(together), volume(size_of(nest_.dtype)));
  double elements = 2;
  for (int i = 0; i < kBoxAxes; ++i) elements *= volume(extent(side, i));
  return kThreads * kBoxInstructions +
         volume(1 << seating.lane_bits()) *
             (volume(points()) * kPairInstructions + elements * access_instructions(spacing));
}

Grid quickest_split(const Device& device, const Work& work, const Allowance& allowance) {
  constexpr Index kLeastSplitSteps = 2;
  Grid best(device, work, 1);
  for (Index splits = useful_splits(device, work, kLeastSplitSteps); splits > 1; splits /= 2) {
    const Grid grid(device, work, splits, allowance.max_workspace);
    if (grid.seconds() < best.seconds()) best = grid;
  }
  return best;
}

}  // namespace tw::gpu
