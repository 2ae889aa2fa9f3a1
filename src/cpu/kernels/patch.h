// The inputs under a box of outputs, with their padding. Overlapping windows share one copy.
#pragma once

#include "cpu/kernels/box.h"

namespace tw::cpu::TW_ISA {

// One axis of a patch: runs of inputs, one after another.
struct PatchAxis {
  Index runs, run_length;
  Index input_step;             // Within a run, in input coordinates.
  Index step;                   // In words, as are the next two.
  Index output_step, tap_step;  // How far a window, and a tap, moves.

  PatchAxis() = default;
  PatchAxis(const SlidingAxis& axis, bool lattice, Index words_apart)
      : runs(lattice ? 1 : axis.taps.size),
        run_length(lattice ? lattice_length(axis) : axis.outputs.size),
        input_step(lattice ? lattice_spacing(axis) : axis.stride),
        step(words_apart),
        output_step(step * (lattice ? axis.stride / input_step : 1)),
        tap_step(step * (lattice ? axis.dilation / input_step : run_length)) {}
};

struct Patch {
  PatchAxis axes[kSlidingAxes];
  Index words;  // Of all the pixels.
  bool has_padding;

  Patch() = default;
  // With pixels `pixel_words` apart. If `consecutive`, so are the windows along the width.
  Patch(const Correlation& nest, Index pixel_words, bool consecutive = false)
      : words(pixel_words), has_padding(false) {
    for (int a = kSlidingAxes - 1; a >= 0; --a) {
      const SlidingAxis& axis = nest.axes[a];
      axes[a] = {axis, packs_lattice(axis, consecutive && a + 1 == kSlidingAxes), words};
      words *= axes[a].runs * axes[a].run_length;
      has_padding |= axis.has_padding();
    }
  }

  // Lists where each output's window starts, and counts them.
  Index list_windows(const Correlation& nest, std::int32_t* offsets) const {
    offsets[0] = 0;
    Index count = 1;
    for (int a = kSlidingAxes - 1; a >= 0; --a) {
      count = add_outer_axis(offsets, count, nest.axes[a].outputs.size, axes[a].output_step);
    }
    return count;
  }

  // Lists where each term lies in a window.
  void list_terms(const Correlation& nest, const TermOrder& order, Index channel_step,
                  std::int32_t* offsets) const {
    order.for_each(nest, [&](Index place, Index channel, const Index* taps) {
      offsets[place] = std::int32_t(channel * channel_step + taps[1] * axes[1].tap_step +
                                    taps[2] * axes[2].tap_step + taps[3] * axes[3].tap_step);
    });
  }

  // Calls body(box, first word) for each part that is not padding. `planes` are the channels or the
  // groups. They are the boxes' columns, unless each has its own plane of pixels.
  template <class Body>
  void for_each_box(const ConvTask& task, const Correlation& nest, const Extent& planes,
                    bool planar, const Body& body) const {
    Extent inside[kSlidingAxes];
    const Index runs = axes[0].runs * axes[1].runs * axes[2].runs * axes[3].runs;
    for (Index index = 0; index < runs; ++index) {
      Offsets origin{.input = nest.origin.input};
      Index word = 0, rest = index;
      bool empty = false;
      for (int a = kSlidingAxes - 1; a >= 0 && !empty; --a) {
        const SlidingAxis& axis = nest.axes[a];
        const PatchAxis& patch = axes[a];
        const Index run = take_digit(rest, patch.runs);
        const Index start = axis.first_input + run * axis.dilation;
        const Index begin = ceil_div(max(-start, 0), patch.input_step);
        const Index count =
            min(ceil_div(max(axis.inputs - start, 0), patch.input_step), patch.run_length) - begin;
        empty = count <= 0;
        if (empty) break;
        origin.input += (start + begin * patch.input_step) * axis.input_stride;
        word += (run * patch.run_length + begin) * patch.step;
        inside[a] = {{count, {.input = count > 1 ? patch.input_step * axis.input_stride : 0}},
                     patch.step};
      }
      if (empty) continue;
      Box box(task, &Offsets::input, origin, planar ? inside[kSlidingAxes - 1] : planes);
      for (int a = kSlidingAxes - (planar ? 2 : 1); a >= 0; --a) {
        box.by(inside[a].loop, inside[a].word_step);
      }
      if (planar) box.by(planes.loop, planes.word_step);
      body(box, word);
    }
  }

  // Leaves the padding as it is: zero it once, for all the planes that have these windows.
  template <class Format = Floats>
  void load(const ConvTask& task, const Correlation& nest, const Extent& planes, bool planar,
            float* to) const {
    for_each_box(task, nest, planes, planar,
                 [&](const Box& box, Index word) { box.load<Format>(to + word); });
  }

  void queue(const ConvTask& task, const Correlation& nest, const Extent& planes, bool planar,
             PrefetchQueue& queue) const {
    for_each_box(task, nest, planes, planar, [&](const Box& box, Index) { box.queue(queue); });
  }
};

// Names the inputs under a box, in long runs, whatever the layout that they will be packed in.
TW_INLINE void queue_inputs(const ConvTask& task, const Correlation& nest, const Loop& planes,
                            PrefetchQueue& queue) {
  if (nest.empty()) return;
  const bool planar = planes.step.input != size_of(nest.dtype);
  const Patch patch(nest, planar ? 1 : planes.size);
  patch.queue(task, nest, {planes, planar ? patch.words : 1}, planar, queue);
}

}  // namespace tw::cpu::TW_ISA
