#include "cpu/blocking.h"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tw::cpu {
namespace {

enum class Side { kBoth, kOutputs, kTerms };

// One loop of a method, whose block can be made shorter or longer.
struct Knob {
  Index* most;
  Index unit, length;
  Index ceiling;  // The block that the method started with.
  Side side;

  Index shorter() const {
    const Index limit = *most > 4096 ? *most / 2 : min(*most - 1, *most * 4 / 5);
    return even_block(length, max(limit, unit), unit);
  }
  Index longer() const {
    const Index blocks = ceil_div(length, *most);
    return min(round_up(ceil_div(length, max(min(blocks - 1, blocks * 2 / 3), 1)), unit), ceiling);
  }
};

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

std::vector<Knob> knobs_of(Method& method) {
  std::vector<Knob> knobs;
  for_each_loop(method.task.cut, method.units, method.task.nest,
                [&](Slicing& slicing, Index unit, const Loop& loop, Side side) {
                  if (slicing.most <= unit) return;
                  knobs.push_back({&slicing.most, unit, slicing.longest(loop), slicing.most, side});
                });
  return knobs;
}

// Shortens the one block for which price(knob), if it then has one, is least. False if none has.
template <class Price>
bool shrink(const std::vector<Knob>& knobs, const Price& price) {
  const Knob* cheapest = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (const Knob& knob : knobs) {
    if (*knob.most <= knob.unit) continue;
    const Index most = std::exchange(*knob.most, knob.shorter());
    if (const std::optional<double> paid = price(knob); paid && *paid < least) {
      least = *paid;
      cheapest = &knob;
    }
    *knob.most = most;
  }
  if (cheapest) *cheapest->most = cheapest->shorter();
  return cheapest != nullptr;
}

// Shrinks all but the `kept` block until they fit, each time where that costs least.
Cost squeeze(const Method& method, const std::vector<Knob>& knobs, const Knob* kept) {
  for (;;) {
    const Cost now = method.cost(method.task.cut);
    const auto price = [&](const Knob& knob) -> std::optional<double> {
      if (&knob == kept) return std::nullopt;
      const Cost then = method.cost(method.task.cut);
      // A step that frees no room may still lead to one that does, so it is the last resort.
      if (then.excess >= now.excess) return std::numeric_limits<double>::max();
      return (then.cycles - now.cycles) / (now.excess - then.excess);
    };
    if (now.excess == 0 || !shrink(knobs, price)) return now;
  }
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
  constexpr int kMostRounds = 8;
  const std::vector<Knob> knobs = knobs_of(method);
  Cut& cut = method.task.cut;
  Cost best = squeeze(method, knobs, nullptr);
  if (best.excess > 0) throw std::logic_error("a convolution's smallest block does not fit");
  // The first squeeze is greedy, so each block is now tried shorter, or longer at the others' cost.
  for (int round = 0, idle = 0; round < kMostRounds && idle++ == 0; ++round) {
    for (const Knob& knob : knobs) {
      for (const Index tried : {knob.ceiling, knob.longer(), knob.shorter()}) {
        if (tried == *knob.most) continue;
        const Cut before = cut;
        *knob.most = tried;
        if (const Cost cost = squeeze(method, knobs, &knob);
            cost.excess == 0 && cost.cycles < 0.998 * best.cycles) {
          best = cost;
          idle = 0;
          break;
        }
        cut = before;
      }
    }
  }
}

void share_out(Method& method, bool sums_weights, Index threads,
               const std::function<Index(const Cut&)>& tasks) {
  Cut& cut = method.task.cut;
  const std::vector<Knob> knobs = knobs_of(method);
  Cut best = cut;
  for (double shortest = std::numeric_limits<double>::infinity();;) {
    const Index count = tasks(cut);
    const double cycles = method.cost(cut).cycles;
    const double span = cycles / volume(count) * volume(ceil_div(count, threads));
    if (span < shortest) {
      shortest = span;
      best = cut;
    }
    const auto price = [&](const Knob& knob) -> std::optional<double> {
      if (knob.side == (sums_weights ? Side::kOutputs : Side::kTerms)) return std::nullopt;
      const Cost then = method.cost(cut);
      if (then.excess > 0) return std::nullopt;
      return (then.cycles - cycles) / std::log(volume(tasks(cut)) / volume(count));
    };
    if (fills(count, threads) || !shrink(knobs, price)) break;
  }
  cut = best;
}

double copy_cycles(const Device& device, double elements, Run columns, Run rows) {
  constexpr double kRunCycles = 12;
  const Index lanes = device.kernels->lanes;
  if (columns.contiguous && columns.length >= lanes) {
    return elements * (kStraightCopy + kRunCycles / volume(columns.length));
  }
  if (rows.contiguous && min(rows.length, columns.length) >= lanes) {
    return elements * (kTransposingCopy + kRunCycles / volume(rows.length));
  }
  // Across short runs, every few elements take a cache line of their own.
  const Index run =
      rows.contiguous && !columns.contiguous ? rows.length : max(rows.length, columns.length);
  return elements * (kScalarCopy + kRunCycles / volume(run));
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
