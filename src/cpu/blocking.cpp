#include "cpu/blocking.h"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <optional>
#include <stdexcept>

namespace tw::cpu {
namespace {

enum class Side { kBoth, kOutputs, kTerms };

// Calls visit(slicing, its unit, its loop, the side of the nest that has it).
template <class Visit>
void for_each_loop(Cut& cut, const Cut& units, const Correlation& nest, const Visit& visit) {
  for (int a = 0; a < kSlidingAxes; ++a) {
    visit(cut.outputs[a], units.outputs[a].most, nest.axes[a].outputs, Side::kOutputs);
    visit(cut.taps[a], units.taps[a].most, nest.axes[a].taps, Side::kTerms);
  }
  visit(cut.groups, units.groups.most, nest.groups, Side::kBoth);
  visit(cut.filters, units.filters.most, nest.filters, Side::kBoth);
  visit(cut.channels, units.channels.most, nest.channels, Side::kTerms);
}

// Shortens the one loop for which price(cut), if it has one, is least. False if none has.
template <class Price>
bool shrink(Method& method, const Price& price) {
  Cut& cut = method.task.cut;
  Slicing* cheapest = nullptr;
  Index shorter = 0;
  double least = std::numeric_limits<double>::infinity();
  for_each_loop(cut, method.units, method.task.nest,
                [&](Slicing& slicing, Index unit, const Loop& loop, Side side) {
                  const Index most = slicing.most;
                  if (most <= unit) return;
                  const Index limit = most > 4096 ? most / 2 : min(most - 1, most * 4 / 5);
                  slicing.most = even_block(slicing.longest(loop), max(limit, unit), unit);
                  if (const std::optional<double> paid = price(cut, side); paid && *paid < least) {
                    least = *paid;
                    cheapest = &slicing;
                    shorter = slicing.most;
                  }
                  slicing.most = most;
                });
  if (cheapest) cheapest->most = shorter;
  return cheapest != nullptr;
}

}  // namespace

void Cost::require(double size, Index limit) {
  if (size > volume(limit)) excess += std::log(size / volume(limit));
}

void make_whole(Cut& cut, const Correlation& nest) {
  for_each_loop(cut, {}, nest, [](Slicing& slicing, Index /*unit*/, const Loop& loop, Side) {
    slicing.most = slicing.longest(loop);
  });
}

void fit(Method& method) {
  for (Cost now = method.cost(method.task.cut); now.excess > 0;
       now = method.cost(method.task.cut)) {
    // A step that frees no room may still lead to one that does, so it is the last resort.
    const auto price = [&](const Cut& cut, Side) -> std::optional<double> {
      const Cost then = method.cost(cut);
      if (then.excess >= now.excess) return std::numeric_limits<double>::max();
      return (then.cycles - now.cycles) / (now.excess - then.excess);
    };
    if (!shrink(method, price))
      throw std::logic_error("a convolution's smallest block does not fit");
  }
}

void share_out(Method& method, bool sums_weights, Index threads,
               const std::function<Index(const Cut&)>& tasks) {
  Cut& cut = method.task.cut;
  Cut best = cut;
  for (double shortest = std::numeric_limits<double>::infinity();;) {
    const Index count = tasks(cut);
    const double cycles = method.cost(cut).cycles;
    const double span = cycles / volume(count) * volume(ceil_div(count, threads));
    if (span < shortest) {
      shortest = span;
      best = cut;
    }
    const auto price = [&](const Cut& smaller, Side side) -> std::optional<double> {
      if (side == (sums_weights ? Side::kOutputs : Side::kTerms)) return std::nullopt;
      const Cost then = method.cost(smaller);
      if (then.excess > 0) return std::nullopt;
      return (then.cycles - cycles) / std::log(volume(tasks(smaller)) / volume(count));
    };
    if (fills(count, threads) || !shrink(method, price)) break;
  }
  cut = best;
}

double copy_cycles(const Device& device, double elements, Run columns, Run rows) {
  constexpr double kRunCycles = 12;
  const Index lanes = device.kernels->lanes;
  if (columns.contiguous && columns.length >= lanes) {
    return elements * (kStraightCopy + kRunCycles / 4 / volume(columns.length));
  }
  if (rows.contiguous && min(rows.length, columns.length) >= lanes) {
    return elements * (kTransposingCopy + kRunCycles / volume(rows.length));
  }
  return elements * (kScalarCopy + kRunCycles / volume(max(rows.length, columns.length)));
}

Run patch_run(const Correlation& nest, const Cut& cut, int axis, bool consecutive) {
  SlidingAxis piece = nest.axes[axis];
  piece.outputs.size = cut.outputs[axis].most;
  piece.taps.size = cut.taps[axis].most;
  if (piece.outputs.size == 1) piece.stride = 1;
  if (piece.taps.size == 1) piece.dilation = 1;
  const bool lattice = packs_lattice(piece, consecutive && axis + 1 == kSlidingAxes);
  return {lattice ? lattice_length(piece) : piece.outputs.size * piece.taps.size,
          piece.input_stride == size_of(nest.dtype) &&
              (lattice ? lattice_spacing(piece) : piece.stride) == 1};
}

double patch_pixels(const Correlation& nest, const Cut& cut, bool consecutive) {
  double pixels = 1;
  for (int a = 0; a < kSlidingAxes; ++a)
    pixels *= volume(patch_run(nest, cut, a, consecutive).length);
  return pixels;
}

double weight_cycles(const Device& device, const Correlation& nest, const Cut& cut, Run lanes) {
  const Index element = size_of(nest.dtype), taps = cut.block_taps();
  const Index channel_step = nest.channels.step.weight;
  const Run terms =
      channel_step == element || channel_step == taps * element
          ? Run{cut.channels.most * taps, true}
          : Run{taps, std::abs(nest.axes[kSlidingAxes - 1].taps.step.weight) == element};
  return copy_cycles(device, volume(cut.groups.most, cut.filters.most, cut.channels.most, taps),
                     lanes,
                     terms.length < device.kernels->lanes ? Run{cut.channels.most, false} : terms);
}

}  // namespace tw::cpu
