// Convolution as an implicit matrix product of a patch, pixels × (channels · taps).
//
// The output is the patch times the weights. The weight gradient is the patch's transpose times the
// output's gradient: the same patch, with its two tables of offsets exchanged.
#include "cpu/kernels/conv_results.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/patch.h"
#include "cpu/padded_taps.h"

namespace tw::cpu::TW_ISA {
namespace {

// A depth block is some channels and a box of taps.
template <class Format>
class ForwardOperands : public ConvResults {
 public:
  ForwardOperands(const ConvTask& task, const Correlation& box, const Correlation* next_box,
                  BlockBuffers& buffers)
      : ConvResults(task, &Offsets::output, box, buffers),
        next_box_(next_box),
        skips_padding_(multiplied_share(task.nest) < 1),
        channel_blocks_(task.cut.channels.count(box.channels)),
        blocks_(task.cut.term_blocks(box)) {
    buffers.output_offsets[0] = buffers.addend_offsets[0] = 0;
    for (Index a = kSlidingAxes - 1, pixels = 1; a >= 0; --a) {
      const Loop& outputs = box.axes[a].outputs;
      if (task.addend) {
        add_outer_axis(buffers.addend_offsets, pixels, outputs.size, outputs.step.addend);
      }
      pixels = add_outer_axis(buffers.output_offsets, pixels, outputs.size, outputs.step.output);
    }
  }

  Index depth_blocks() const { return blocks_; }

  Index load_patch(Index index) {
    const Index channels_before = block_.channels.size;
    block_ = task_.cut.term_block(nest_, index);
    if (block_.channels.size == 0) return 0;
    const bool new_taps = index % channel_blocks_ == 0;
    if (new_taps) lay_out_patch();
    if (new_taps || block_.channels.size != channels_before) {
      const Correlation words = in_words();
      patch_.list_terms(words, TermOrder(words, 1, skips_padding_), channel_step_,
                        buffers_.depth_offsets);
    }
    patch_.load<Format>(task_, block_, {block_.channels, channel_step_},
                        Format::kTerms == 1 && channel_step_ != 1, buffers_.patch);
    return words_for<Format>(block_.channels.size) * block_.taps();
  }

  void load_panel(Index panel, Index strip_words) {
    if (block_.channels.size == 0) return;
    const TermOrder order(in_words(), kTileColumns, skips_padding_);
    for (Index column = 0; column < panel_width(panel); column += kTileColumns) {
      float* strip = buffers_.panel + column / kTileColumns * strip_words + order.first;
      Offsets origin = block_.origin;
      const Loop lanes = filters(panel, origin, column, kTileColumns);
      if constexpr (Format::kTerms == 1) {
        Box box(task_, &Offsets::weight, origin, {lanes, 1});
        order.add_terms(box, block_).load(strip);
      } else {
        Box box(task_, &Offsets::weight, origin, {block_.channels, order.channel_step});
        box.by(lanes, 1);
        for (int a = kSlidingAxes - 1; a > 0; --a) box.by(block_.axes[a].taps, order.tap_steps[a]);
        box.load<Format>(strip);
      }
    }
    // Zero times infinity is NaN, which must not depend on the rows that share a tile.
    const bool skips = skips_padding_ && is_finite(panel_width(panel), strip_words);
    buffers_.tap_words = skips ? words_for<Format>(block_.channels.size) : 0;
  }

  // The block after the last is the next box's first.
  void queue_patch(Index index) {
    if (index == blocks_ && !next_box_) return;
    const Correlation block =
        task_.cut.term_block(index < blocks_ ? nest_ : *next_box_, index % blocks_);
    queue_inputs(task_, block, block.channels, buffers_.next_operands);
  }

  void queue_panel(Index index, Index panel) {
    if (index == blocks_) return;
    const Correlation block = task_.cut.term_block(nest_, index);
    const Loop& phases = nest_.phases[2];
    const Index each = panel_width(panel) / phases.size;
    const bool share_lines = magnitude(phases.step.weight) < kLineBytes;
    for (Index phase = 0; phase < (share_lines ? 1 : phases.size); ++phase) {
      Offsets origin = block.origin;
      const Loop lanes = filters(panel, origin, phase * each, each);
      Box box(task_, &Offsets::weight, origin, {lanes, 1});
      TermOrder(block, 1).add_terms(box, block).queue(buffers_.next_operands);
    }
  }

 private:
  // The block, with a channel for each packed word.
  Correlation in_words() const {
    Correlation words = block_;
    words.channels.size = words_for<Format>(block_.channels.size);
    return words;
  }

  bool is_finite(Index columns, Index strip_words) const {
    Bits seen{};
    for (Index column = 0; column < columns; column += kLanes) {
      const float* lanes =
          buffers_.panel + column / kTileColumns * strip_words + column % kTileColumns;
      for (Index word = 0; word < strip_words; word += kTileColumns) {
        seen |= as_bits(Format::multiply_add(Vec{}, load(lanes + word), Vec{}));
      }
    }
    return !any_lane(as_floats(seen) != 0);
  }

  void lay_out_patch() {
    const Index channel_words = words_for<Format>(block_.channels.size);
    // A tile touches fewer cache lines with the channels innermost, if there are enough to
    // transpose.
    const bool channels_last =
        block_.channels.step.input == size_of(block_.dtype) || channel_words >= kLanes;
    patch_ = Patch(block_, channels_last ? channel_words : 1);
    patch_.list_windows(block_, buffers_.row_offsets);
    channel_step_ = channels_last ? 1 : padded_step(patch_.words);
    if (patch_.has_padding) {
      clear(buffers_.patch, channels_last ? patch_.words : channel_step_ * channel_words);
    }
    if (!skips_padding_) return;
    mark_live_taps();
    group_rows_by_live_taps();
  }

  void mark_live_taps() {
    Correlation one_channel = block_;
    one_channel.channels.size = 1;
    __builtin_memset(buffers_.live_taps, 0, sizeof buffers_.live_taps[0] * block_.pixels());
    TermOrder(one_channel, 1).for_each(one_channel, [&](Index place, Index, const Index* taps) {
      Interval inside[kSlidingAxes];
      for (int a = 0; a < kSlidingAxes; ++a) inside[a] = outputs_inside(block_.axes[a], taps[a]);
      const Index width = block_.axes[3].outputs.size;
      for (Index row = 0; row < block_.pixels() / width; ++row) {
        bool live = true;
        for (Index a = 2, rest = row; a > 0; --a) {
          const Index output = take_digit(rest, block_.axes[a].outputs.size);
          live &= inside[a].holds({output, output + 1});
        }
        for (Index x = inside[3].begin; live && x < inside[3].end; ++x) {
          buffers_.live_taps[row * width + x] |= std::uint64_t{1} << place;
        }
      }
    });
  }

  // A tile needs a tap if any of its rows does. Such a box has one block of taps, so its rows keep
  // this order to the end.
  void group_rows_by_live_taps() {
    const Index rows = block_.pixels();
    Index order[kBlockRows];
    bool placed[kBlockRows] = {};
    for (Index first = 0, count = 0; first < rows; ++first) {
      if (placed[first]) continue;
      for (Index row = first; row < rows; ++row) {
        if (buffers_.live_taps[row] != buffers_.live_taps[first]) continue;
        order[count++] = row;
        placed[row] = true;
      }
    }
    const auto reorder = [&]<class Entry>(Entry(&table)[kBlockRows]) {
      Entry before[kBlockRows];
      __builtin_memcpy(before, table, rows * sizeof(Entry));
      for (Index row = 0; row < rows; ++row) table[row] = before[order[row]];
    };
    reorder(buffers_.live_taps);
    reorder(buffers_.row_offsets);
    reorder(buffers_.output_offsets);
    if (task_.addend) reorder(buffers_.addend_offsets);
  }

  const Correlation* next_box_;
  bool skips_padding_;
  Index channel_blocks_, blocks_;
  Correlation block_;
  Patch patch_{};
  Index channel_step_ = 0;
};

// A depth block is a box of pixels.
class WeightGradientOperands : public ConvResults {
 public:
  WeightGradientOperands(const ConvTask& task, BlockBuffers& buffers)
      : ConvResults(task, &Offsets::weight, task.nest, buffers), order_(task.nest, 1) {
    order_.for_each(nest_, [&](Index place, Index channel, const Index* taps) {
      Offsets at;
      at.advance(nest_.channels.step, channel);
      for (int a = 1; a < kSlidingAxes; ++a) at.advance(nest_.axes[a].taps.step, taps[a]);
      buffers.output_offsets[place] = at.weight;
      buffers.addend_offsets[place] = at.addend;
    });
  }

  Index depth_blocks() const { return task_.end_box - task_.first_box; }

  // Each channel has a plane, so a row of the left operand reads its pixels in order.
  Index load_patch(Index index) {
    box_ = box(index);
    if (box_.empty()) return 0;
    const Patch patch(box_, 1);
    const Index channel_step = padded_step(patch.words);
    if (patch.has_padding) clear(buffers_.patch, channel_step * box_.channels.size);
    patch.load(task_, box_, {box_.channels, channel_step}, true, buffers_.patch);
    patch.list_terms(box_, order_, channel_step, buffers_.row_offsets);
    return patch.list_windows(box_, buffers_.depth_offsets);
  }

  void load_panel(Index panel, Index strip_words) {
    for (Index column = 0; column < panel_width(panel); column += kTileColumns) {
      gradients(box_, panel, column, kTileColumns)
          .load(buffers_.panel + column / kTileColumns * strip_words);
    }
  }

  void queue_patch(Index index) {
    if (index < depth_blocks())
      queue_inputs(task_, box(index), nest_.channels, buffers_.next_operands);
  }

  void queue_panel(Index index, Index panel) {
    if (index < depth_blocks())
      gradients(box(index), panel, 0, kPanelColumns).queue(buffers_.next_operands);
  }

 private:
  Correlation box(Index index) const { return task_.cut.box(nest_, task_.first_box + index); }

  Box gradients(const Correlation& pixels, Index panel, Index column, Index most) const {
    Offsets origin = pixels.origin;
    const Loop lanes = filters(panel, origin, column, most);
    return Box(task_, &Offsets::output, origin, {lanes, 1}).by_pixels(pixels, kTileColumns);
  }

  TermOrder order_;
  Correlation box_;
};

}  // namespace

void conv(const ConvTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BlockBuffers>(scratch);
  with_format(task.nest.dtype, [&]<class Format>(Format) {
    Correlation next = task.cut.box(task.nest, task.first_box);
    for (Index index = task.first_box + 1; index <= task.end_box; ++index) {
      const Correlation box = next;
      if (index < task.end_box) next = task.cut.box(task.nest, index);
      ForwardOperands<Format> operands(task, box, index < task.end_box ? &next : nullptr, buffers);
      block_product<Format>(operands, buffers, box.pixels());
    }
  });
}

void conv_weights(const ConvTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BlockBuffers>(scratch);
  WeightGradientOperands operands(task, buffers);
  block_product<Floats>(operands, buffers, task.nest.channels.size * task.nest.taps());
}

}  // namespace tw::cpu::TW_ISA
