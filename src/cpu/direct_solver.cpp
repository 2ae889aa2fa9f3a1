// Depthwise layers, and those with very few channels or filters.
#include "core/conv_families.h"
#include "core/text.h"
#include "cpu/conv_plan.h"
#include "cpu/direct_layout.h"

namespace tw::cpu {
namespace {

constexpr double kVectorCycles = 5.4, kBlockCycles = 2900;  // To start and finish each.
constexpr double kLaneSumCycles = 17;                       // To add up a vector's lanes.
constexpr double kGatheredLineCycles = 20;

// For one vector of sums.
double multiply_cycles(const Correlation& nest, const Cut& cut, Lanes across) {
  const bool by_group = across == Lanes::kGroups;
  const double terms = volume(cut.channels.most, cut.block_taps());
  constexpr double kSlowdown = 1.4;  // Measured, over the count of instructions.
  if (slide_stride(nest, across) == 0) {
    // With one filter, each multiply needs a load, which among pixels is unaligned.
    return terms * kSlowdown * (cut.filters.most > 1 ? 0.6 : by_group ? 0.62 : 0.95);
  }
  const int along = sliding_axis(across);
  const Index slid = cut.outputs[along].most;
  const Index whole_tiles = shortened_tiles(slid) > 0 ? slid : slid / kSlideOutputs * kSlideOutputs;
  const double per_tap =
      kSlowdown * (0.55 * volume(whole_tiles) + volume(slid - whole_tiles) + 0.5);
  // The rows of several channels of groups do not stay in the L1 cache from filter to filter.
  const double refetch = by_group && cut.channels.most > 1 && cut.filters.most > 1 ? 1.35 : 1;
  return refetch * terms * (per_tap + 1 / volume(cut.taps[along].most)) / volume(slid);
}

// Rows that follow each other in the output are copied as one, if the lanes are groups.
Run output_run(const Correlation& nest, const Cut& cut, Lanes across) {
  const Index element = size_of(nest.dtype), width = cut.outputs[3].most;
  const bool joined = across == Lanes::kGroups && width == nest.axes[3].outputs.size &&
                      nest.axes[2].outputs.step.output == width * element;
  return {joined ? width * cut.outputs[2].most : width,
          nest.axes[3].outputs.step.output == element};
}

Cost cost_of(const Correlation& nest, const Cut& cut, Lanes across, bool sums_weights,
             const Device& device) {
  const bool by_group = across == Lanes::kGroups;
  const Index lanes = device.kernels->lanes, element = size_of(nest.dtype);
  const Index groups = cut.groups.most, filters = cut.filters.most, channels = cut.channels.most;
  const Index width = cut.outputs[3].most, terms = channels * cut.block_taps();
  const Index group_words = by_group ? round_up(groups, lanes) : groups;
  // Clamped, so that the sizes of a cut that is far too large do not overflow.
  const DirectLayout layout(across, lanes, min(groups, kDirectWords),
                            min(cut.box_pixels() / width, kDirectWords), min(width, kDirectWords));
  const double pixels = patch_pixels(nest, cut, !by_group);

  const double vectors = volume(layout.vectors, by_group ? group_words / lanes : groups, filters);
  const double multiplies = vectors * (multiply_cycles(nest, cut, across) + kVectorCycles);
  const auto copy = [&](double elements, Run along_width, Index Offsets::* role, const Loop& planes,
                        Index count) {
    const Run by_groups{groups, nest.groups.step.*role == element};
    const Run others = groups > 1 ? by_groups : Run{count, planes.step.*role == element};
    // Planes that are gathered from channels-last pixels take a cache line from each.
    const bool gathers = !by_group && nest.groups.size > 1 && planes.step.*role == element;
    const double lines =
        gathers ? elements * volume(ceil_div(groups * count * element, kLineBytes)) : 0;
    return lines * kGatheredLineCycles + copy_cycles(device, elements * volume(groups, count),
                                                     by_group ? by_groups : along_width,
                                                     by_group ? along_width : others);
  };
  // In place, the inputs still have to be fetched.
  const double patch =
      (by_group && reads_in_place(nest, lanes) ? 0.5 : 1) *
      copy(pixels, patch_run(nest, cut, 3, !by_group), &Offsets::input, nest.channels, channels);
  const double outputs = copy(volume(cut.box_pixels()), output_run(nest, cut, across),
                              &Offsets::output, nest.filters, filters);
  const double weights =
      weight_cycles(device, nest, cut, {groups, nest.groups.step.weight == element}) +
      (sums_weights && !by_group ? volume(groups, filters, terms) * kLaneSumCycles : 0);

  const double boxes = volume(cut.boxes(nest)), blocks = volume(cut.term_blocks(nest));
  // A last box with fewer images or planes costs that much less.
  double filled = 1;
  for (const int a : {0, 1}) {
    const Index count = nest.axes[a].outputs.size;
    filled *= volume(count) / volume(round_up(count, cut.outputs[a].most));
  }
  // Nothing fetches a set's first patch ahead of time, so it takes about twice as long.
  Cost cost{volume(cut.filter_sets(nest)) *
            (2 * patch + boxes * blocks * (filled * (multiplies + patch) + kBlockCycles) +
             boxes * (sums_weights ? blocks : kWriteFactor) * filled * outputs +
             blocks * (sums_weights || blocks == 1 ? 1 : boxes) * weights)};
  const double plane =
      by_group ? pixels * volume(layout.pixel_step) : (pixels + 32) * volume(groups);
  cost.require(plane * volume(channels), kDirectWords);
  cost.require(volume(layout.filter_step, filters), kDirectWords);
  cost.require(volume(layout.vectors), kDirectVectors);
  cost.require(volume(terms), kDirectTerms);
  cost.require(volume(terms, filters, group_words, sums_weights && !by_group ? lanes / 2 : 1),
               kDirectWords);
  return cost;
}

}  // namespace

Offer direct_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  Offer bands = banded_conv(conv, device, allowance);
  // Beyond four, the other families win unless they must go through the tensor a group at a time.
  if (auto reason = why_not_direct(conv, conv.groups > 1 ? 8 : 4); !reason.empty()) {
    if (!bands.configurations.empty()) return bands;
    return Offer::refuse(conv.groups > 1 ? concat(reason, ", and ", bands.refusal) : reason);
  }
  Lowering lowering(conv);
  for (Correlation& part : lowering.parts)
    part = flattened(part);  // Longer rows waste fewer lanes.
  const bool sums_weights = lowering.sums_weights;
  Offer offer{std::move(bands.configurations)};
  for (const Lanes across : {Lanes::kPixels, Lanes::kGroups}) {
    if (across == Lanes::kGroups && conv.groups == 1) continue;
    const auto method_for = [&](const Correlation& nest) {
      Method method{sums_weights ? device.kernels->direct_weights : device.kernels->direct,
                    {.nest = nest, .cut = {}, .lanes = across},
                    {},
                    [=, &device](const Cut& cut) {
                      return cost_of(nest, cut, across, sums_weights, device);
                    }};
      make_whole(method.task.cut, nest);
      (across == Lanes::kGroups ? method.units.groups : method.units.outputs[3]).most = kLineWords;
      // Less than a cache line of a channels-last tensor would cost as much as all of it.
      if (nest.channels.step.input == size_of(nest.dtype)) method.units.channels.most = kLineWords;
      if (const int along = sliding_axis(across); slide_stride(nest, across) > 0) {
        // Fixed, since the number of taps that slide together sets the order of a sum.
        method.units.taps[along].most = method.task.cut.taps[along].most =
            even_block(nest.axes[along].taps.size, kSlideTaps);
        method.units.outputs[along].most = kSlideOutputs;
      }
      return method;
    };
    offer.configurations.push_back(
        configure_conv(across == Lanes::kGroups ? "group_lanes" : "pixel_lanes", DType::kF32,
                       lowering, device, allowance, method_for));
  }
  return offer;
}

}  // namespace tw::cpu
