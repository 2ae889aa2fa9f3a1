// Convolution as an implicit matrix product: pixels × (channels · taps) times the weights.
//
// A depth block is some channels and a box of taps. Its patch holds each input under the task's
// pixels once, padding included.
#include "cpu/kernels/block_product.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr int kAxes = 4;

// One axis of the patch, for one block of taps: runs of inputs, one after another.
struct PatchAxis {
  Index first_tap, taps;
  Index runs, run_length;
  Index first_input, run_shift, input_step;  // In input coordinates.
  Index step;                                // In words, as are the next two.
  Index output_step, tap_step;

  PatchAxis() = default;
  PatchAxis(const ConvTaskAxis& axis, Index tap_block, Index words_apart)
      : first_tap(tap_block * axis.tap_block),
        taps(min(axis.tap_block, axis.taps - first_tap)),
        first_input(axis.first_input + first_tap * axis.dilation),
        run_shift(axis.dilation),
        step(words_apart) {
    const bool whole_range = axis.patch_length(taps) == axis.range(taps);
    runs = whole_range ? 1 : taps;
    run_length = whole_range ? axis.range(taps) : axis.outputs;
    input_step = whole_range ? 1 : axis.stride;
    // A stride or dilation that is never applied may be huge.
    output_step = step * (whole_range ? min(axis.stride, run_length) : 1);
    tap_step = step * (whole_range ? min(axis.dilation, run_length) : run_length);
  }

  // Calls body(first word, first input, count) for the part of each run that is not padding.
  template <class Body>
  TW_INLINE void for_each_run(Index inputs, const Body& body) const {
    for (Index run = 0; run < runs; ++run) {
      const Index start = first_input + run * run_shift;
      const Index begin = ceil_div(max(-start, 0), input_step);
      const Index end = min(ceil_div(max(inputs - start, 0), input_step), run_length);
      if (begin >= end) continue;
      body((run * run_length + begin) * step, start + begin * input_step, end - begin);
    }
  }

  bool has_padding(Index inputs) const {
    const Index last = first_input + (runs - 1) * run_shift + (run_length - 1) * input_step;
    return first_input < 0 || last >= inputs;
  }
};

// Turns a list of `size` offsets into that of a grid with one more, outer, axis.
template <class Offset>
Index add_outer_axis(Offset* offsets, Index size, Index count, Index step) {
  for (Index i = size; i < size * count; ++i) offsets[i] = Offset(offsets[i - size] + step);
  return size * count;
}

template <class Format>
class ConvOperands {
 public:
  ConvOperands(const ConvTask& task, BlockBuffers& buffers)
      : task_(task),
        buffers_(buffers),
        channel_blocks_(max(ceil_div(task.channels, task.channel_block), 1)) {
    buffers.output_offsets[0] = 0;
    for (int a = kAxes - 1; a >= 0; --a) {
      const ConvTaskAxis& axis = task.axes[a];
      pixels_ = add_outer_axis(buffers.output_offsets, pixels_, axis.outputs, axis.output_stride);
    }
  }

  Index pixels() const { return pixels_; }

  Index depth_blocks() const {
    Index blocks = channel_blocks_;
    for (const ConvTaskAxis& axis : task_.axes) blocks *= ceil_div(axis.taps, axis.tap_block);
    return blocks;
  }

  Index load_patch(Index block) {
    const bool new_taps = block % channel_blocks_ == 0;
    if (new_taps) lay_out_patch(block / channel_blocks_);
    first_channel_ = first_channel(block);
    channels_ = channels(block);
    if (channels_ == 0) return 0;
    if (new_taps || channels_ < task_.channel_block) list_depth_offsets();
    for_each_input_run(first_channel_, [&](const Source& run, Index count, Index word) {
      pack<Format>(run, count, channels_,
                   {buffers_.patch + word, axes_[kAxes - 1].step, channel_step_});
    });
    return words_for<Format>(channels_) * taps_;
  }

  void load_panel(Index filter, Index filters, Index strip_words) {
    if (channels_ == 0) return;
    if (terms_contiguous_) {
      return pack_strips<Format>(weights_at(filter, first_channel_, 0), filters, channels_ * taps_,
                                 buffers_.panel, strip_words);
    }
    // Strip by strip, so that a filter's cache lines are still there for its next tap.
    const Index tap_words = words_for<Format>(channels_) * kTileColumns;
    for (Index first = 0; first < filters; first += kTileColumns) {
      float* strip = buffers_.panel + first / kTileColumns * strip_words;
      for (Index tap = 0; tap < taps_; ++tap) {
        pack<Format>(weights_at(filter + first, first_channel_, tap),
                     min(kTileColumns, filters - first), channels_,
                     {strip + tap * tap_words, 1, kTileColumns});
      }
    }
  }

  // These two assume the current taps, which is wrong only once in each round of the channels.
  void queue_patch(Index block) {
    for_each_input_run(first_channel(block), [&](const Source& run, Index count, Index /*word*/) {
      buffers_.next_operands.add(run, count, channels(block));
    });
  }

  void queue_panel(Index block, Index filter, Index filters) {
    const Index terms = channels(block) * (terms_contiguous_ ? taps_ : 1);
    for (Index tap = 0; tap < (terms_contiguous_ ? 1 : taps_); ++tap) {
      buffers_.next_operands.add(weights_at(filter, first_channel(block), tap), filters, terms);
    }
  }

  template <class Body>
  void for_each_output(Index pixel, Index pixels, Index filter, const Body& body) const {
    const Index* offsets = buffers_.output_offsets + pixel;
    for_each_run(offsets, pixels, [&](Index first, Index count, Index stride) {
      const Destination output{task_.output + offsets[first], task_.dtype, stride,
                               task_.output_channel_stride};
      body(first, count, output.from(0, filter));
    });
  }

  Source bias() const { return {task_.bias, task_.dtype, 0, task_.bias_stride}; }

 private:
  Index first_channel(Index block) const { return block % channel_blocks_ * task_.channel_block; }
  Index channels(Index block) const {
    return min(task_.channel_block, task_.channels - first_channel(block));
  }

  // Filters × channels for one tap; or, if they are contiguous, filters × all terms.
  Source weights_at(Index filter, Index channel, Index tap) const {
    return {task_.weight + filter * task_.weight_filter_stride +
                channel * task_.weight_channel_stride + tap_offsets_[tap],
            task_.dtype, task_.weight_filter_stride,
            terms_contiguous_ ? size_of(task_.dtype) : task_.weight_channel_stride};
  }

  void lay_out_patch(Index tap_block) {
    const Index channel_words = words_for<Format>(task_.channel_block);
    // A tile touches fewer cache lines with the channels innermost, if there are enough to
    // transpose.
    const bool channels_last =
        task_.input_channel_stride == size_of(task_.dtype) || channel_words >= kLanes;
    Index size = channels_last ? channel_words : 1, pixels = 1;
    bool padded = false;
    buffers_.row_offsets[0] = 0;
    tap_offsets_[0] = 0;
    taps_ = 1;
    for (int a = kAxes - 1; a >= 0; --a) {
      const ConvTaskAxis& axis = task_.axes[a];
      const Index blocks = ceil_div(axis.taps, axis.tap_block);
      const PatchAxis& patch = axes_[a] = PatchAxis(axis, take_digit(tap_block, blocks), size);
      size *= patch.runs * patch.run_length;
      padded |= patch.has_padding(axis.inputs);
      pixels = add_outer_axis(buffers_.row_offsets, pixels, axis.outputs, patch.output_step);
      for (Index tap = 0; tap < taps_; ++tap) {
        tap_offsets_[tap] += patch.first_tap * axis.weight_stride;
      }
      taps_ = add_outer_axis(tap_offsets_, taps_, patch.taps, axis.weight_stride);
    }
    channel_step_ = channels_last ? 1 : padded_step(size);
    // The padding lies in the same places for every block of channels, and no copy touches it.
    if (padded) {
      __builtin_memset(buffers_.patch, 0,
                       4 * (channels_last ? size : channel_step_ * channel_words));
    }
  }

  // The sum follows the weights' order in memory, so that they pack in long runs.
  void list_depth_offsets() {
    const Index element = size_of(task_.dtype);
    const auto taps_step_by = [&](Index stride) {
      for (Index tap = 1; tap < taps_; ++tap) {
        if (tap_offsets_[tap] != tap_offsets_[0] + tap * stride) return false;
      }
      return true;
    };
    const auto channels_step_by = [&](Index stride) {
      return channels_ == 1 || task_.weight_channel_stride == stride;
    };
    const bool taps_inside =
        Format::kTerms == 1 && taps_step_by(element) && channels_step_by(taps_ * element);
    terms_contiguous_ =
        taps_inside || (channels_ % Format::kTerms == 0 && channels_step_by(element) &&
                        taps_step_by(channels_ * element));
    std::int32_t* offsets = buffers_.depth_offsets;
    const Index words = words_for<Format>(channels_);
    offsets[0] = 0;
    Index size = taps_inside ? 1 : add_outer_axis(offsets, 1, words, channel_step_);
    for (int a = kAxes - 1; a >= 0; --a) {
      size = add_outer_axis(offsets, size, axes_[a].taps, axes_[a].tap_step);
    }
    if (taps_inside) add_outer_axis(offsets, size, words, channel_step_);
  }

  // Calls body(pixels × channels, pixels, first word in the patch) for each run along the width.
  template <class Body>
  void for_each_input_run(Index channel, const Body& body) const {
    for_each_input_run<0>(task_.input + channel * task_.input_channel_stride, 0, body);
  }

  template <int Axis, class Body>
  void for_each_input_run(const std::byte* from, Index start, const Body& body) const {
    const ConvTaskAxis& axis = task_.axes[Axis];
    const PatchAxis& patch = axes_[Axis];
    patch.for_each_run(axis.inputs, [&](Index word, Index input, Index count) {
      const Source run{from + input * axis.input_stride, task_.dtype,
                       count > 1 ? patch.input_step * axis.input_stride : 0,
                       task_.input_channel_stride};
      if constexpr (Axis + 1 == kAxes) {
        body(run, count, start + word);
      } else {
        for (Index i = 0; i < count; ++i) {
          for_each_input_run<Axis + 1>(run.at(i, 0), start + word + i * patch.step, body);
        }
      }
    });
  }

  const ConvTask& task_;
  BlockBuffers& buffers_;
  Index channel_blocks_, pixels_ = 1;

  // The current depth block.
  PatchAxis axes_[kAxes] = {};
  Index first_channel_ = 0, channels_ = 0, channel_step_ = 0, taps_ = 0;
  Index tap_offsets_[kMaxDepthBlock] = {};  // In the weights.
  bool terms_contiguous_ = false;
};

}  // namespace

void conv(const ConvTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BlockBuffers>(scratch);
  with_format(task.dtype, [&]<class Format>(Format) {
    ConvOperands<Format> operands(task, buffers);
    block_product<Format>(operands, buffers, operands.pixels(), task.filters,
                          operands.depth_blocks());
  });
}

}  // namespace tw::cpu::TW_ISA
