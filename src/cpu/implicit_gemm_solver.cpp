// The general convolution: what a cut costs the implicit matrix product, and what fits its buffers.
#include "cpu/conv_plan.h"
#include "cpu/padded_taps.h"

namespace tw::cpu {
namespace {

constexpr double kTileCycles = 50;      // To start a tile, and to save it.
constexpr double kLeastTermCycles = 7;  // For a tile's term, whose inputs are found by table.
constexpr double kPixelCycles = 2.6, kBlockCycles = 1800;
constexpr double kStrayRunCycles = 14;  // For one group's share of a channels-last pixel.

Index terms_per_word(const Correlation& nest, const Kernels& kernels) {
  return kernels.precision(nest.dtype) == DType::kBf16 ? 2 : 1;
}

// Fixes the depth blocks. A patch has at most a word for each pixel and term, so the limit on the
// depth also bounds its size.
void cut_terms(Method& method, const Kernels& kernels) {
  constexpr Index kGoodDepth = 256;  // Long enough to hide a tile's start and end.
  const Correlation& nest = method.task.nest;
  Cut& cut = method.task.cut;
  for (Index a = kSlidingAxes - 1, room = kMaxDepthBlock; a >= 0; room /= cut.taps[a--].most) {
    method.units.taps[a].most = cut.taps[a].most = even_block(nest.axes[a].taps.size, room);
  }
  const Index per_word = terms_per_word(nest, kernels);
  const Index most = kMaxDepthBlock / cut.block_taps();
  Index words = min(most, round_up(ceil_div(kGoodDepth, cut.block_taps()), 16));
  const Index unit = words >= kernels.lanes ? kernels.lanes : 1;
  if (multiplied_share(nest) < 1) words = most / unit * unit;
  if (nest.channels.size <= most * per_word) words = most;
  method.units.channels.most = cut.channels.most =
      even_block(nest.channels.size, words * per_word, unit * per_word);
}

// The sums' columns, if a task has so many filters in every phase.
Index joined_columns(const Correlation& nest, Index filters, const Kernels& kernels) {
  return nest.phases[0].size * nest.phases[1].size * kPanelColumns *
         ceil_div(filters, panel_filters(nest, kernels.tile_columns));
}

bool can_join_phases(const Correlation& nest, const Kernels& kernels) {
  return nest.phase_count() > 1 && nest.filters.size % kernels.tile_columns == 0 &&
         panel_filters(nest, kernels.tile_columns) > 0 &&
         joined_columns(nest, 1, kernels) <= kBlockColumns;
}

Cost cost_of(const Correlation& nest, const Cut& cut, bool sums_weights, double multiplied,
             const Device& device) {
  const Index element = size_of(nest.dtype), filters = cut.filters.most;
  const Index phases = cut.joins_phases ? nest.phase_count() : 1;
  const Index pixels = cut.box_pixels(), terms = cut.channels.most * cut.block_taps();
  const Index words =
      ceil_div(cut.channels.most, terms_per_word(nest, *device.kernels)) * cut.block_taps();
  const Index rows = sums_weights ? terms : pixels, depth = sums_weights ? pixels : words;

  const Run channels{cut.channels.most, nest.channels.step.input == element};
  const Run inputs = patch_run(nest, cut, kSlidingAxes - 1);
  const bool planar =
      sums_weights || (!channels.contiguous && channels.length < device.kernels->lanes);
  const bool strays = channels.contiguous && nest.groups.size > 1;
  const double places = patch_pixels(nest, cut);
  const double patch = copy_cycles(device, places * volume(channels.length),
                                   planar ? inputs : channels, planar ? channels : inputs) +
                       (strays ? places * kStrayRunCycles : 0);
  const double weights =
      volume(phases) *
      weight_cycles(device, nest, cut, {filters, nest.filters.step.weight == element});
  const Index abreast = cut.joins_phases ? nest.phases[2].size : 1;
  const double outputs = copy_cycles(
      device, volume(pixels, phases, filters), {filters, nest.filters.step.output == element},
      {cut.outputs[3].most * abreast, nest.axes[3].outputs.step.output == abreast * element});
  const double tiles =
      volume(ceil_div(rows, kTileRows), ceil_div(filters, device.kernels->tile_columns));

  // A narrow tile loads an operand for each multiply.
  const bool narrow = filters <= device.kernels->lanes && rows >= kNarrowTileRows;
  const double term_cycles =
      narrow ? 0.95 * volume(rows)
             : std::max(device.tile_cycles(rows, filters), tiles * kLeastTermCycles);

  const double sets = volume(cut.filter_sets(nest));
  const double boxes = volume(cut.boxes(nest)), blocks = volume(cut.term_blocks(nest));
  const double filled = volume(nest.pixels(), nest.channels.size, nest.taps()) /
                        (boxes * blocks * volume(pixels, terms));
  const double multiplies =
      volume(phases) * (multiplied * term_cycles * volume(depth) + tiles * kTileCycles) +
      volume(pixels) * kPixelCycles;
  const double each =
      filled * multiplies + patch + (sums_weights ? outputs : weights) + kBlockCycles;
  const double results = sums_weights ? blocks * weights : boxes * outputs * kWriteFactor;
  Cost cost{sets * (boxes * blocks * each + results)};
  cost.require(volume(rows), kBlockRows);
  cost.require(volume(depth), kMaxDepthBlock);
  cost.require(volume(cut.joins_phases ? joined_columns(nest, filters, *device.kernels) : filters),
               kBlockColumns);
  return cost;
}

}  // namespace

Method implicit_gemm_method(const Correlation& nest, bool sums_weights, const Device& device) {
  const Kernels& kernels = *device.kernels;
  const double multiplied = sums_weights ? 1 : multiplied_share(nest);
  Method method{sums_weights ? kernels.conv_weights : kernels.conv,
                {.nest = nest, .cut = {}},
                {},
                [=, &device](const Cut& cut) {
                  return cost_of(nest, cut, sums_weights, multiplied, device);
                }};
  make_whole(method.task.cut, nest);
  method.task.cut.groups.most = 1;
  method.task.cut.joins_phases = can_join_phases(nest, kernels);
  method.units.filters.most = kernels.tile_columns;
  if (!sums_weights) cut_terms(method, kernels);
  return method;
}

Offer implicit_gemm_conv(const ConvProblem& conv, const Device& device,
                         const Allowance& allowance) {
  const Lowering lowering(conv);
  const bool sums_weights = lowering.sums_weights;
  const DType precision = sums_weights ? DType::kF32 : device.kernels->precision(conv.dtype());
  return {{configure_conv(
      "patch", precision, lowering, device, allowance,
      [&](const Correlation& nest) { return implicit_gemm_method(nest, sums_weights, device); })}};
}

}  // namespace tw::cpu
