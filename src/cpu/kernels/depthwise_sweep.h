// What the depthwise kernels share. A tile sweeps along a band of rows in memory order, and each
// input that it loads meets a whole column of taps. Padding costs no copy: a row of it is a pointer
// to zeros, and a column of it is left out of the sum.
//
// With groups across the lanes, a sweep takes all the task's groups, and channels-last tensors stay
// where they lie. With pixels across them, it takes one group, whose input is copied.
#pragma once

#include "core/visibility.h"
#include "cpu/depthwise_layout.h"
#include "cpu/kernels/box.h"

namespace tw::cpu::TW_ISA {

constexpr int kBandVectors = kBandLanes / kLanes;
constexpr int kBandInputs = (kBandRows - 1) * kDepthwiseStride + kDepthwiseTaps;
// Weights lie as [tile][tap along the width][tap along the height][lane].
constexpr Index kDepthwiseWeights = Index{kDepthwiseTaps} * kDepthwiseTaps * kDepthwiseGroups;

// Where a tile stops along a band, in words. Its terms are the columns of taps that meet an input.
struct Stop {
  std::int32_t input, output, weights;
  std::int16_t bias, terms;
};

struct DepthwiseBuffers {
  PrefetchQueue next;
  Stop stops[kDepthwiseStops];
  alignas(kLineBytes) float bias[kDepthwiseGroups];
  alignas(kLineBytes) float weights[kDepthwiseWeights + kBandLanes];
  alignas(kLineBytes) float totals[kDepthwiseWeights];
  // The odd lengths keep the three out of one another's cache sets.
  alignas(kLineBytes) float zeros[kDepthwiseWords + 11 * kLineWords];
  alignas(kLineBytes) float inputs[kDepthwiseWords + 23 * kLineWords];
  alignas(kLineBytes) float outputs[kDepthwiseWords];
};

// What is the same for every band. Steps are in words.
struct Sweep {
  Index stops;
  Index tiles, last_lane;  // Where the last tile starts. It overlaps the one before.
  Index tile_weights;
  Index input_step, weight_step;  // From term to term.

  TW_INLINE Index first_lane(Index tile) const { return min(tile * kBandLanes, last_lane); }
};

// Rows of outputs that meet the same taps. Past `rows`, `outputs` repeats the last.
struct Band {
  Index rows, taps, stride, first_weight;
  const float* inputs[kBandInputs];
  float* outputs[kBandRows];
};

// A box's rows in one image, and in one group if the lanes are pixels.
struct Plane {
  const Correlation* box;  // Null if there is no such plane.
  Offsets origin;
};

class DepthwiseSweep {
 public:
  DepthwiseSweep(const ConvTask& task, DepthwiseBuffers& buffers, bool sums_weights);

  // Calls start(group), body(plane) for each image, and finish(group), for each box. The plane's
  // inputs are loaded.
  template <class Start, class Body, class Finish>
  void for_each_plane(const Start& start, const Body& body, const Finish& finish) {
    const Index groups = by_group ? 1 : task_.nest.groups.size;
    Correlation next_box = task_.cut.box(task_.nest, task_.first_box);
    for (Index index = task_.first_box + 1; index <= task_.end_box; ++index) {
      const Correlation box = next_box;
      if (index < task_.end_box) next_box = task_.cut.box(task_.nest, index);
      const Index images = box.axes[0].outputs.size;
      for (Index group = 0; group < groups; ++group) {
        start(group);
        for (Index image = 0; image < images; ++image) {
          const Plane now = plane(box, image, group);
          load_inputs(now);
          queue(now, image + 1 < images      ? plane(box, image + 1, group)
                     : group + 1 < groups    ? plane(box, 0, group + 1)
                     : index < task_.end_box ? plane(next_box, 0, 0)
                                             : Plane{});
          body(now);
        }
        finish(group);
      }
    }
  }

  Box outputs(const Plane& plane) const;  // As they lie in the buffer.

  // Of up to kBandLanes groups, and of the taps along the height that have this remainder modulo
  // the inputs' spacing. They belong at first_weight(phase).
  Box weights(Index first_group, Index groups, Index phase) const;
  Index first_weight(Index phase) const {
    return phase * ceil_div(task_.nest.axes[2].taps.size, task_.input_spacing[2]) * kBandLanes;
  }

  template <class Body>
  void for_each_band(const Plane& plane, const Body& body) const {
    const Index rows = plane.box->axes[2].outputs.size, gap = task_.input_spacing[2];
    for (Index first = 0; first < rows; first += kBandRows * gap) {
      for (Index row = first; row < min(first + gap, rows); ++row) body(band(plane, row));
    }
  }

  const bool by_group;
  bool outputs_in_place;
  Sweep sweep{};

 private:
  void list_stops();
  static Plane plane(const Correlation& box, Index image, Index group);
  Interval input_rows(const Plane& plane) const;
  Box inputs(const Plane& plane, Interval rows) const;
  void load_inputs(const Plane& plane);
  void queue(const Plane& now, const Plane& next);
  Band band(const Plane& plane, Index row) const;

  const ConvTask& task_;
  DepthwiseBuffers& buffers_;
  bool sums_weights_, inputs_in_place_;
  // Steps in words, in the tensor or the buffer.
  Index input_pixel_, input_row_, output_pixel_, output_row_;
  Index padding_;                  // Before a copied row of pixels.
  const float* inputs_ = nullptr;  // Of the first row that the plane reads.
  Interval rows_{};
};

// Calls body(taps, stride), both as constants.
template <class Body>
TW_INLINE void with_band_shape(const Band& band, const Body& body) {
  with_constant<kDepthwiseTaps>(band.taps, [&](auto taps) {
    with_constant<(taps > 1 ? kDepthwiseStride : 1)>(band.stride,
                                                     [&](auto stride) { body(taps, stride); });
  });
}

// Calls body(stop) for each, and meanwhile fetches the next plane.
template <class Body>
TW_INLINE void for_each_stop(const Sweep& sweep, DepthwiseBuffers& buffers, const Body& body) {
  for (const Stop *stop = buffers.stops, *end = stop + sweep.stops; stop != end; ++stop) {
    buffers.next.fetch_share();
    body(*stop);
  }
}

// Calls body(row, tap, input) for each pair in one column of a band, and loads each input once.
template <int Rows, int Taps, int Stride, class Body>
TW_INLINE void slide_down(const Band& band, Index at, const Body& body) {
  unroll<(Rows - 1) * Stride + Taps>([&](auto place) TW_INLINE_LAMBDA {
    const Vec input = in_register(load(band.inputs[place] + at));
    unroll<Rows>([&](auto row) TW_INLINE_LAMBDA {
      constexpr int kTap = place - row * Stride;
      if constexpr (kTap >= 0 && kTap < Taps) body(row, kTap, input);
    });
  });
}

}  // namespace tw::cpu::TW_ISA
