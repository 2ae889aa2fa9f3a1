// Where the Winograd and FFT kernels keep their operands. The solver cuts a nest until they fit.
#pragma once

#include "cpu/conv_task.h"
#include "cpu/kernels.h"

namespace tw::cpu {

// Everything is held in lines of this many channels, filters or groups: a cache line of floats.
constexpr Index kLine = kLineWords;
constexpr Index kMostFourierPoints = 2048;

// For each of a tile's products, a matrix of lines: [line of lanes][item][kLine].
struct ProductPlanes {
  Index items = 0, step = 0, words = 0;

  TW_INLINE ProductPlanes() = default;
  TW_INLINE ProductPlanes(Index products, Index lines, Index count)
      : items(count), step(padded_step(lines * count * kLine)), words(products * step) {}
};

struct TransformLayout {
  Index tile_outputs[3] = {}, tiles = 0;  // Of the largest box.
  Index batch = 0;                        // Tiles or filters that go through a transform together.
  Index panel_lines = 0;                  // Of filters, transformed and multiplied together.
  bool keeps_weights = false;             // Whether the transformed weights last from box to box.
  Index panels = 0;

  // In words. `right` holds one panel of the weights, or of the output's gradient.
  Index staging = 0, between_axes = 0;
  ProductPlanes left, right, sums;
  Index right_panels = 1, sum_panels = 1;  // How many of each are held at once.

  // `blocks` is the length of the sum: in blocks of terms, or for a weight gradient in boxes.
  TW_INLINE TransformLayout(const Cut& cut, const Transforms& transforms, Lanes lanes,
                            bool sums_weights, Index blocks, Index boxes) {
    const Index products = transforms.products(), channels = cut.channels.most;
    Index padded_inputs = tiles = cut.outputs[0].most;
    for (int a = 0; a < 3; ++a) {
      tile_outputs[a] = transforms.points[a] - cut.taps[a + 1].most + 1;
      const Index count = ceil_div(cut.outputs[a + 1].most, tile_outputs[a]);
      tiles *= count;
      padded_inputs *= count * tile_outputs[a] + cut.taps[a + 1].most - 1;
    }
    batch = clamp(kBetweenAxesWords / (products * kLine), 1, 16);
    staging = kLine * max(padded_inputs, cut.block_taps() * channels);
    between_axes = 2 * products * batch * kLine;

    const Index lines = lanes == Lanes::kGroups ? 1 : ceil_div(cut.filters.most, kLine);
    const Index depth = sums_weights ? tiles : channels, rows = sums_weights ? channels : tiles;
    const Index cached_lines = max(kPanelWords / (products * max(depth, rows) * kLine), 1);
    panel_lines = min(even_block(lines, cached_lines, transforms.strip_lines), lines);
    panels = ceil_div(lines, panel_lines);
    left = {products, ceil_div(channels, kLine), tiles};
    right = {products, panel_lines, depth};
    sums = {products, panel_lines, rows};
    if (blocks > 1) sum_panels = panels;
    keeps_weights = !sums_weights && boxes > 1 && right.words * panels <= kKeptWeightWords / blocks;
    if (keeps_weights) right_panels = panels * blocks;
  }

  TW_INLINE Index words() const {
    return staging + between_axes + left.words + right_panels * right.words +
           sum_panels * sums.words;
  }

  static constexpr Index kRoom = kScratchBytes / 4 - (64 << 10);

 private:
  static constexpr Index kBetweenAxesWords = 5 << 10;  // Stays in the L1 cache,
  static constexpr Index kPanelWords = 64 << 10;       // this in the L2,
  static constexpr Index kKeptWeightWords = 1 << 20;   // and this in the L3.
};

}  // namespace tw::cpu
