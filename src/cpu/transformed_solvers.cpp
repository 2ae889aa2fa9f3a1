// Winograd and FFT convolution: the size of the tiles, and what a cut costs their one kernel.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/conv_families.h"
#include "core/text.h"
#include "core/winograd.h"
#include "cpu/conv_plan.h"
#include "cpu/transform_layout.h"

namespace tw::cpu {
namespace {

constexpr double kTileCycles = 12, kPlaneCycles = 25, kCallCycles = 33, kBlockCycles = 2800;
constexpr Index kMostProducts = 10000;

// Data of up to this many words stays in the L2 cache on any processor, and beyond this on none.
constexpr Index kNearWords = 96 << 10, kFarWords = 256 << 10;

// What a line costs a transform, whose scattered accesses defeat the prefetcher.
double scattered_line_cycles(Index held_words) {
  return held_words > kFarWords ? 8.9 : held_words > kNearWords ? 1.2 : 0;
}

// What it costs the products, which read in order.
double streamed_line_cycles(double held_words) {
  return held_words > kFarWords ? 3.8 : held_words > kNearWords ? 0.9 : 0;
}

// For what each panel's products fetch again: the transformed inputs, and unfinished sums or kept
// weights.
double refetch_cycles(const TransformLayout& layout) {
  const auto fetch = [&](const ProductPlanes& planes, double held_words) {
    return volume(layout.panels, planes.words / kLine) * streamed_line_cycles(held_words);
  };
  double cycles = fetch(layout.left, volume(layout.left.words + layout.right.words));
  if (layout.sum_panels > 1)
    cycles += fetch(layout.sums, volume(layout.sums.words, layout.sum_panels)) / 2;
  if (layout.keeps_weights)
    cycles += fetch(layout.right, volume(layout.right.words, layout.right_panels)) / 2;
  return cycles;
}

// To take one line of a tile to its products, or back, from `lengths` points on each axis.
double transform_cycles(const Transforms& transforms, const Index (&lengths)[3], Index batch,
                        const Device& device) {
  double cycles = 0, sequences = volume(lengths[0], lengths[1], lengths[2]);
  for (int a = 0; a < 3; ++a) {
    const Index points = transforms.points[a];
    if (points == 1) continue;
    sequences /= volume(lengths[a]);
    const double vector = transforms.fourier
                              ? 2.9 * volume(points, std::bit_width(std::uint64_t(points)) + 2)
                              : 2.2 * volume(points + lengths[a]);
    cycles +=
        sequences * (vector * volume(kLine / device.kernels->lanes) + kCallCycles / volume(batch));
    sequences *= volume(transforms.products(a));
  }
  return cycles;
}

Cost cost_of(const ConvTask& task, const Cut& cut, bool sums_weights, const Device& device) {
  const Correlation& nest = task.nest;
  const Transforms& transforms = task.transforms;
  const bool by_group = task.lanes == Lanes::kGroups;
  const Index element = size_of(nest.dtype), channels = cut.channels.most;
  const Index boxes = cut.boxes(nest), blocks = cut.term_blocks(nest);
  const TransformLayout layout(cut, transforms, task.lanes, sums_weights,
                               sums_weights ? boxes : blocks, boxes);
  const Index input_lines = ceil_div(channels, kLine), lines = ceil_div(cut.filters.most, kLine);
  const double products = volume(transforms.products());
  double tiles = volume(nest.axes[0].outputs.size) / volume(boxes);  // In the average box.
  for (int a = 0; a < 3; ++a) {
    const auto& [outputs, slicing] = std::tie(nest.axes[a + 1].outputs, cut.outputs[a + 1]);
    tiles *= volume(slicing.remainders(outputs),
                    ceil_div(slicing.longest(outputs), layout.tile_outputs[a]));
  }
  const Index taps[] = {cut.taps[1].most, cut.taps[2].most, cut.taps[3].most};
  const Index row = min(layout.batch, ceil_div(cut.outputs[3].most, layout.tile_outputs[2]));
  const double far =
      products * scattered_line_cycles(layout.left.words + layout.right.words + layout.sums.words);

  const auto lanes = [&](const Loop& loop, Index most, Index Offsets::* role) {
    return by_group ? Run{cut.groups.most, nest.groups.step.*role == element}
                    : Run{min(most, kLine), loop.step.*role == element};
  };
  const auto along_width = [&](Index length, Index stride, Index gap) {
    return Run{length, stride == element && gap == 1};
  };
  double pixels = volume(cut.outputs[0].most);
  for (int a = 0; a < 3; ++a) pixels *= volume(cut.outputs[a + 1].most + taps[a] - 1);
  const double inputs =
      copy_cycles(device, pixels * volume(channels, cut.groups.most),
                  lanes(nest.channels, channels, &Offsets::input),
                  along_width(cut.outputs[3].most + taps[2] - 1, nest.axes[3].input_stride,
                              nest.axes[3].stride * cut.outputs[3].gap)) +
      tiles * volume(input_lines) *
          (transform_cycles(transforms, transforms.points, row, device) + far);
  const double outputs =
      (sums_weights ? 1 : kWriteFactor) *
          copy_cycles(device, volume(cut.box_pixels(), cut.filters.most, cut.groups.most),
                      lanes(nest.filters, cut.filters.most, &Offsets::output),
                      along_width(cut.outputs[3].most, nest.axes[3].outputs.step.output,
                                  cut.outputs[3].gap)) +
      tiles * volume(lines) *
          (transform_cycles(transforms, layout.tile_outputs, row, device) + far);
  const double weights =
      weight_cycles(device, nest, cut, lanes(nest.filters, cut.filters.most, &Offsets::weight)) +
      volume(channels, lines) *
          (transform_cycles(transforms, taps, min(layout.batch, channels), device) + far);

  const Index rows = sums_weights ? channels : layout.tiles,
              depth = sums_weights ? layout.tiles : channels;
  const double multiplies =
      products * (by_group ? tiles * 7.2
                           : device.tile_cycles(rows, lines * kLine) * volume(depth) * tiles /
                                     volume(layout.tiles) +
                                 volume(lines) * (volume(ceil_div(rows, kTileRows)) * kTileCycles +
                                                  kPlaneCycles));
  const double pairs = volume(boxes, blocks);
  Cost cost{volume(cut.filter_sets(nest)) *
            (pairs * (inputs + multiplies + refetch_cycles(layout) + kBlockCycles) +
             (sums_weights ? pairs : volume(boxes)) * outputs +
             (sums_weights || layout.keeps_weights ? volume(blocks) : pairs) * weights)};
  cost.require(volume(layout.words()), TransformLayout::kRoom);
  return cost;
}

// On the lattice of lcm(stride, dilation), each remainder of the outputs and each of the taps make
// a correlation of stride and dilation one. points_for(taps, outputs) sizes an axis's tile.
template <class PointsFor>
Method transformed_method(const Correlation& nest, bool sums_weights, Lanes across, bool fourier,
                          const Device& device, const PointsFor& points_for) {
  Method method{sums_weights ? device.kernels->transformed_weights : device.kernels->transformed,
                {.nest = nest, .cut = {}, .lanes = across, .transforms = {.fourier = fourier}},
                {},
                {}};
  Cut& cut = method.task.cut;
  Transforms& transforms = method.task.transforms;
  transforms.strip_lines = ceil_div(device.kernels->tile_columns, kLine);
  for (int a = 1; a < kSlidingAxes; ++a) {
    const SlidingAxis& axis = nest.axes[a];
    const Index common = std::gcd(axis.stride, axis.dilation);
    cut.outputs[a].gap = axis.dilation / common;
    cut.taps[a].gap = axis.stride / common;
  }
  make_whole(cut, nest);
  for (int a = 0; a < 3; ++a) {
    const Index taps = cut.taps[a + 1].most;
    if (taps > 1) transforms.points[a] = points_for(taps, cut.outputs[a + 1].most);
  }
  while (transforms.products() > kMostProducts) *std::ranges::max_element(transforms.points) /= 2;
  for (int a = 0; a < 3; ++a) {
    Slicing &taps = cut.taps[a + 1], &outputs = cut.outputs[a + 1];
    const Index points = transforms.points[a];
    const Index most_taps = fourier ? max(points / 2, points - outputs.most) + 1 : 3;
    method.units.taps[a + 1].most = taps.most = even_block(taps.most, most_taps);
    method.units.outputs[a + 1].most = points - taps.most + 1;
  }

  // Starting near what could fit keeps the layout's sizes from overflowing.
  constexpr Index kMostLanes = 2048, kMostTiles = 512;
  const bool by_group = across == Lanes::kGroups;
  for (int a = 0; a < kSlidingAxes; ++a) {
    const Index unit = method.units.outputs[a].most;
    cut.outputs[a].most = even_block(cut.outputs[a].most, kMostTiles * unit, unit);
  }
  cut.groups.most = by_group ? min(nest.groups.size, kLine) : 1;
  cut.filters.most = by_group ? 1 : even_block(nest.filters.size, kMostLanes, kLine);
  cut.channels.most = by_group ? 1 : even_block(nest.channels.size, kMostLanes, kLine);
  method.units.groups.most = method.units.filters.most = kLine;
  method.units.channels.most =
      transforms.products() * kLine * kLine > TransformLayout::kRoom / 4 ? 1 : kLine;
  method.cost = [task = method.task, sums_weights, &device](const Cut& tried) {
    return cost_of(task, tried, sums_weights, device);
  };
  return method;
}

// Adds a configuration for each way to fill the lanes.
template <class PointsFor>
void add_tile(Offer& offer, std::string_view name, bool fourier, const ConvProblem& conv,
              const Lowering& lowering, const Device& device, const Allowance& allowance,
              const PointsFor& points_for) {
  const bool thin_groups = conv.groups > 1 && conv.group_inputs() * conv.group_outputs() <= kLine;
  const Lanes across = thin_groups ? Lanes::kGroups : Lanes::kFilters;
  offer.configurations.push_back(
      configure_conv(name, DType::kF32, lowering, device, allowance, [&](const Correlation& nest) {
        if (nest.taps() == 1) return implicit_gemm_method(nest, lowering.sums_weights, device);
        return transformed_method(nest, lowering.sums_weights, across, fourier, device, points_for);
      }));
}

}  // namespace

Offer winograd_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_winograd(conv); !reason.empty()) return Offer::refuse(reason);
  const Lowering lowering(conv);
  Offer offer;
  for (const Index tile : {winograd::kLargeTile, winograd::kSmallTile}) {
    add_tile(offer, concat("tile_", tile), false, conv, lowering, device, allowance,
             [=](Index taps, Index outputs) {
               return outputs + taps - 1 <= winograd::kSmallTile ? winograd::kSmallTile : tile;
             });
  }
  return offer;
}

Offer fft_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  if (auto reason = why_not_fft(conv); !reason.empty()) return Offer::refuse(reason);
  const Lowering lowering(conv);
  Offer offer;
  for (const Index ratio : {2, 4}) {
    add_tile(offer, concat("tile_", ratio, "x_filter"), true, conv, lowering, device, allowance,
             [=](Index taps, Index outputs) {
               const Index wanted = min(ratio * (taps - 1), outputs + taps - 1);
               return Index(std::bit_ceil(std::uint64_t(clamp(wanted, 4, kMostFourierPoints))));
             });
  }
  return offer;
}

}  // namespace tw::cpu
