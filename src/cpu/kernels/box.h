// Moves a box of a tensor, of any rank and strides, to or from the thread's buffer.
#pragma once

#include "cpu/conv_task.h"
#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {

TW_INLINE Index magnitude(Index x) { return x < 0 ? -x : x; }

// A loop over a tensor, and how far each step moves in the buffer.
struct Extent {
  Loop loop;
  Index word_step;
};

using Role = Index Offsets::*;  // Which of a nest's tensors.

class Box {
 public:
  // `columns` is the loop that is consecutive in the buffer, or that runs along packed pairs.
  Box(const ConvTask& task, Role role, const Offsets& origin, const Extent& columns);

  // The same, with up to `count` of the loop from `first` on, consecutive in the buffer.
  Box(const ConvTask& task, Role role, const Offsets& origin, const Loop& columns, Index first,
      Index count);

  // Adds an outer loop. Innermost first is best, so that loops merge.
  Box& by(const Loop& loop, Index word_step);
  // Adds the nest's outputs, given the steps of the four axes, from this axis outwards.
  Box& by_outputs(const Correlation& nest, const Index* word_steps, int axis = kSlidingAxes - 1);

  // The same, where the buffer has the pixels one after another, `pixel_words` apart.
  Box& by_pixels(const Correlation& nest, Index pixel_words, int axis = kSlidingAxes - 1);

  template <class Format = Floats>
  void load(float* words) const;
  void store(const float* sums) const;  // With the task's epilogue.
  void queue(PrefetchQueue& queue) const;

 private:
  template <class Body>
  void for_each_matrix(const Body& body) const;
  Source source(const Offsets& at, const Loop& rows) const;

  const ConvTask& task_;
  Role role_;
  Offsets origin_;
  Index first_word_ = 0;
  Extent columns_, outer_[kSlidingAxes + 2];
  int count_ = 0;
};

// Where a task's results go, as a matrix with these steps.
Result result_at(const ConvTask& task, Role role, const Offsets& at, const Offsets& row,
                 const Offsets& column);

// Turns a list of `size` offsets into that of a grid with one more, outer, axis.
template <class Offset>
Index add_outer_axis(Offset* offsets, Index size, Index count, Index step) {
  for (Index i = size; i < size * count; ++i) offsets[i] = Offset(offsets[i - size] + step);
  return size * count;
}

// Steps for a block's terms. They follow the weights' order in memory, which makes long runs.
struct TermOrder {
  Index channel_step, tap_steps[kSlidingAxes] = {};  // Of any sign.
  Index first = 0;                                   // The place of channel 0 and tap 0.

  // For a block of `channels` × `taps` places, each `unit` wide. If `by_taps`, each tap's channels
  // are together, wherever they lie in memory.
  TermOrder(const Correlation& nest, Index channels, const Index (&taps)[kSlidingAxes], Index unit,
            bool by_taps = false);
  TermOrder(const Correlation& nest, Index unit, bool by_taps = false);

  // Completes a box of weights, whose words count from `first`.
  Box& add_terms(Box& box, const Correlation& nest) const;

  Index place(Index channel, const Index* taps) const {
    return first + channel * channel_step + taps[1] * tap_steps[1] + taps[2] * tap_steps[2] +
           taps[3] * tap_steps[3];
  }

  // Calls visit(place, channel, taps) for each term.
  template <class Visit>
  void for_each(const Correlation& nest, const Visit& visit) const {
    Index taps[kSlidingAxes] = {};
    for (taps[1] = 0; taps[1] < nest.axes[1].taps.size; ++taps[1]) {
      for (taps[2] = 0; taps[2] < nest.axes[2].taps.size; ++taps[2]) {
        for (taps[3] = 0; taps[3] < nest.axes[3].taps.size; ++taps[3]) {
          for (Index c = 0; c < nest.channels.size; ++c) visit(place(c, taps), c, taps);
        }
      }
    }
  }

 private:
  bool channels_inside_;
};

}  // namespace tw::cpu::TW_ISA
