// Winograd and FFT convolution, fused: a box's tiles are transformed, multiplied and transformed
// back while they are in cache. The weights are transformed there too, a panel at a time.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/patch.h"
#include "cpu/kernels/plane_product.h"
#include "cpu/kernels/transform.h"

namespace tw::cpu::TW_ISA {
namespace {

struct TransformedBuffers {
  PrefetchQueue next;
  FourierBuffers fourier;
  alignas(kLineBytes) float words[TransformLayout::kRoom];
};

// A box of pixels, padded to whole tiles, with a line for each pixel.
struct TiledBox {
  Index counts[kSlidingAxes], steps[kSlidingAxes], tile_steps[kSlidingAxes];
  Index tiles = 1, words = kLine;
  bool ragged = false;

  // Neighbouring tiles of inputs overlap by one less than the filter's taps.
  TiledBox(const Correlation& box, const TransformLayout& layout, const Index (&taps)[3]) {
    for (int a = kSlidingAxes - 1; a >= 0; --a) {
      const Index each = a == 0 ? 1 : layout.tile_outputs[a - 1];
      counts[a] = ceil_div(box.axes[a].outputs.size, each);
      ragged |= counts[a] * each != box.axes[a].outputs.size;
      steps[a] = words;
      tile_steps[a] = each * words;
      words *= counts[a] * each + (a == 0 ? 0 : taps[a - 1] - 1);
      tiles *= counts[a];
    }
  }

  // Calls body(pixels, first tile, tiles) for each row of tiles.
  template <class Body>
  void for_each_row(float* data, const Body& body) const {
    int along = kSlidingAxes - 1;
    while (along > 0 && counts[along] == 1) --along;
    for (Index tile = 0; tile < tiles; tile += counts[along]) {
      TileGrid row{data, {steps[1], steps[2], steps[3]}, tile_steps[along]};
      for (Index a = along, rest = tile; a >= 0; --a) {
        row.data += take_digit(rest, counts[a]) * tile_steps[a];
      }
      body(row, tile, counts[along]);
    }
  }
};

class Transformed {
 public:
  Transformed(const ConvTask& task, std::byte* scratch, bool sums_weights)
      : task_(task),
        cut_(task.cut),
        buffers_(buffers_in<TransformedBuffers>(scratch)),
        sums_weights_(sums_weights),
        by_group_(task.lanes == Lanes::kGroups),
        blocks_(sums_weights ? task.end_box - task.first_box : cut_.term_blocks(task.nest)),
        layout_(cut_, task.transforms, task.lanes, sums_weights, blocks_,
                task.end_box - task.first_box),
        taps_{cut_.taps[1].most, cut_.taps[2].most, cut_.taps[3].most},
        staging_(buffers_.words + layout_.between_axes),
        left_(staging_ + layout_.staging),
        right_(left_ + layout_.left.words),
        sums_(right_ + layout_.right_panels * layout_.right.words),
        interpolate_(nested(Map::kInterpolate, taps_)),
        evaluate_(nested(Map::kEvaluate, sums_weights ? layout_.tile_outputs : taps_)),
        finish_(nested(Map::kEvaluateTransposed, sums_weights ? taps_ : layout_.tile_outputs)) {
    for (int a = 0; task.transforms.fourier && a < 3; ++a) {
      if (task.transforms.points[a] > 1) buffers_.fourier.tables[a].fill(task.transforms.points[a]);
    }
  }

  void compute_outputs() {
    bool weights_ready = false;
    for (Index index = task_.first_box; index < task_.end_box; ++index) {
      const Correlation box = cut_.box(task_.nest, index);
      if (box.empty()) continue;
      for (Index block = 0; block < blocks_; ++block) {
        const Correlation terms = cut_.term_block(box, block);
        const bool last = block + 1 == blocks_;
        const Index tiles = transform_inputs(terms);
        for (Index panel = 0; panel < panels(); ++panel) {
          float* weights =
              right_ + (layout_.keeps_weights ? block * panels() + panel : 0) * layout_.right.words;
          if (!weights_ready) transform_weights(terms, panel, weights);
          buffers_.next.clear();
          if (panel + 1 < panels()) {
            if (!weights_ready) queue_weights(terms, panel + 1);
          } else if (!last || index + 1 < task_.end_box) {
            const Correlation next = last ? cut_.term_block(cut_.box(task_.nest, index + 1), 0)
                                          : cut_.term_block(box, block + 1);
            if (!weights_ready) queue_weights(next, 0);
            queue_inputs(task_, next, input_lanes(next), buffers_.next);
          }
          if (last) queue_outputs(box, panel);
          multiply(terms, tiles, panel, weights, block > 0);
          if (last) store_outputs(box, panel);
        }
      }
      weights_ready = layout_.keeps_weights;
    }
  }

  void compute_weight_gradient() {
    for (Index index = task_.first_box; index < task_.end_box; ++index) {
      const Correlation box = cut_.box(task_.nest, index);
      const bool first = index == task_.first_box, last = index + 1 == task_.end_box;
      const Index tiles = transform_inputs(box);
      for (Index panel = 0; panel < panels(); ++panel) {
        transform_gradients(box, panel);
        buffers_.next.clear();
        if (panel + 1 < panels()) {
          queue_outputs(box, panel + 1);
        } else if (!last) {
          const Correlation next = cut_.box(task_.nest, index + 1);
          queue_inputs(task_, next, input_lanes(next), buffers_.next);
          queue_outputs(next, 0);
        }
        if (last) queue_weights(task_.nest, panel);
        if (first && tiles == 0) clear(sums(panel), layout_.sums.words);
        multiply(box, tiles, panel, right_, !first);
        if (last) store_weights(panel);
      }
    }
  }

 private:
  NestedMap nested(Map map, const Index (&lengths)[3]) const {
    return {map, task_.transforms, lengths, buffers_.fourier, buffers_.words, layout_.batch};
  }

  const Loop& input_lanes(const Correlation& nest) const {
    return by_group_ ? nest.groups : nest.channels;
  }
  const Loop& output_lanes() const { return by_group_ ? task_.nest.groups : task_.nest.filters; }

  Index panel_lanes() const { return layout_.panel_lines * kLine; }
  Index panels() const { return ceil_div(output_lanes().size, panel_lanes()); }
  Index lanes_in(Index panel) const {
    return min(panel_lanes(), output_lanes().size - panel * panel_lanes());
  }
  float* sums(Index panel) const {
    return sums_ + (layout_.sum_panels > 1 ? panel : 0) * layout_.sums.words;
  }

  // The items from `item` on, of one line of lanes, in every plane.
  TileGrid in_planes(float* data, const ProductPlanes& planes, Index line, Index item) const {
    const Index row = planes.step * task_.transforms.products(2);
    return {data + (line * planes.items + item) * kLine,
            {row * task_.transforms.products(1), row, planes.step},
            kLine};
  }

  // Some of the output's lanes, as the columns of a box.
  Box lanes_box(Role role, const Correlation& nest, Index first, Index count) const {
    return {task_, role, nest.origin, output_lanes(), first, count};
  }

  // Calls body(line, box of its lanes, whether it is short) for each line of a panel.
  template <class Body>
  void for_each_line(Role role, const Correlation& nest, Index panel, const Body& body) const {
    for (Index lane = 0; lane < lanes_in(panel); lane += kLine) {
      Box box = lanes_box(role, nest, panel * panel_lanes() + lane, kLine);
      body(lane / kLine, box, lanes_in(panel) - lane < kLine);
    }
  }

  // Returns the number of tiles, which is zero if there is nothing to multiply.
  Index transform_inputs(Correlation block) {
    if (block.empty() || block.taps() == 0) return 0;
    const TiledBox tiled(block, layout_, taps_);
    const Loop lanes = input_lanes(block);
    // A short block of taps reads as far as a whole one, so that a tile is the same in any box. A
    // weight gradient's boxes never change.
    for (int a = 1; a < kSlidingAxes && !sums_weights_; ++a) {
      if (block.axes[a].taps.size == cut_.taps[a].most) continue;
      block.axes[a].taps.size = cut_.taps[a].most;
      block.axes[a].dilation = task_.nest.axes[a].dilation * cut_.taps[a].gap;
    }
    Patch patch(block, kLine);
    for (int a = 0; a < kSlidingAxes; ++a) patch.axes[a] = {block.axes[a], true, tiled.steps[a]};
    if (patch.has_padding || tiled.ragged || lanes.size < kLine ||
        block.taps() != cut_.block_taps()) {
      clear(staging_, tiled.words);
    }
    const Offsets origin = block.origin;
    for (Index line = 0; line * kLine < lanes.size; ++line) {
      Loop some = lanes;
      some.narrow(block.origin = origin, line * kLine, kLine);
      patch.load(task_, block, {some, 1}, false, staging_);
      tiled.for_each_row(staging_, [&](const TileGrid& pixels, Index tile, Index count) {
        interpolate_.apply(pixels, in_planes(left_, layout_.left, line, tile), count);
      });
    }
    return tiled.tiles;
  }

  TermOrder term_order(const Correlation& block) const {
    return {block, block.channels.size, {1, taps_[0], taps_[1], taps_[2]}, kLine};
  }

  TileGrid staged_weights(const TermOrder& order) const {
    return {staging_ + order.first,
            {order.tap_steps[1], order.tap_steps[2], order.tap_steps[3]},
            order.channel_step};
  }

  void transform_weights(const Correlation& block, Index panel, float* to) {
    if (block.taps() == 0) return;
    const TermOrder order = term_order(block);
    const Index channels = block.channels.size;
    for_each_line(&Offsets::weight, block, panel, [&](Index line, Box& box, bool is_short) {
      if (is_short || block.taps() != cut_.block_taps()) {
        clear(staging_, cut_.block_taps() * channels * kLine);
      }
      order.add_terms(box, block).load(staging_ + order.first);
      evaluate_.apply(staged_weights(order), in_planes(to, layout_.right, line, 0), channels);
    });
  }

  void store_weights(Index panel) {
    const Correlation& nest = task_.nest;
    const TermOrder order = term_order(nest);
    for_each_line(&Offsets::weight, nest, panel, [&](Index line, Box& box, bool /*is_short*/) {
      finish_.apply(in_planes(sums(panel), layout_.sums, line, 0), staged_weights(order),
                    nest.channels.size);
      order.add_terms(box, nest).store(staging_ + order.first);
    });
  }

  void transform_gradients(const Correlation& box, Index panel) {
    if (box.empty()) return;
    const TiledBox tiled(box, layout_, {1, 1, 1});
    for_each_line(&Offsets::output, box, panel, [&](Index line, Box& lanes, bool is_short) {
      if (is_short || (tiled.ragged && line == 0)) clear(staging_, tiled.words);
      lanes.by_outputs(box, tiled.steps).load(staging_);
      tiled.for_each_row(staging_, [&](const TileGrid& pixels, Index tile, Index count) {
        evaluate_.apply(pixels, in_planes(right_, layout_.right, line, tile), count);
      });
    });
  }

  void store_outputs(const Correlation& box, Index panel) {
    const TiledBox tiled(box, layout_, {1, 1, 1});
    for_each_line(&Offsets::output, box, panel, [&](Index line, Box& lanes, bool /*is_short*/) {
      tiled.for_each_row(staging_, [&](const TileGrid& pixels, Index tile, Index count) {
        finish_.apply(in_planes(sums(panel), layout_.sums, line, tile), pixels, count);
      });
      lanes.by_outputs(box, tiled.steps).store(staging_);
    });
  }

  void queue_weights(const Correlation& block, Index panel) {
    Box box = lanes_box(&Offsets::weight, block, panel * panel_lanes(), panel_lanes());
    TermOrder(block, 1).add_terms(box, block).queue(buffers_.next);
  }

  void queue_outputs(const Correlation& box, Index panel) {
    lanes_box(&Offsets::output, box, panel * panel_lanes(), panel_lanes())
        .by_pixels(box, 1)
        .queue(buffers_.next);
  }

  void multiply(const Correlation& block, Index tiles, Index panel, const float* right, bool add) {
    if (tiles == 0) return;
    const PlaneProduct product{.layout = layout_,
                               .products = task_.transforms.products(),
                               .left = left_,
                               .right = right,
                               .sums = sums(panel),
                               .tiles = tiles,
                               .channels = block.channels.size,
                               .filters = round_up(lanes_in(panel), kLine),
                               .sums_tiles = sums_weights_,
                               .add = add};
    by_group_ ? multiply_lanes(product) : multiply_planes(product, buffers_.next);
  }

  const ConvTask& task_;
  const Cut& cut_;
  TransformedBuffers& buffers_;
  bool sums_weights_, by_group_;
  Index blocks_;
  TransformLayout layout_;
  Index taps_[3];  // In a block, with the zeros that fill a short one.
  float *staging_, *left_, *right_, *sums_;
  NestedMap interpolate_, evaluate_, finish_;
};

}  // namespace

void transformed(const ConvTask& task, std::byte* scratch) {
  Transformed(task, scratch, false).compute_outputs();
}

void transformed_weights(const ConvTask& task, std::byte* scratch) {
  Transformed(task, scratch, true).compute_weight_gradient();
}

}  // namespace tw::cpu::TW_ISA
