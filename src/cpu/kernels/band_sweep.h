// What the banded kernels share. A tile sweeps along a band of rows, and each input that it loads
// meets a whole column of taps. A row of padding is a pointer to zeros. The lanes hold one of:
//
//   groups    of a depthwise layer. Channels-last fp32 can be used where it lies, in memory order.
//   pixels    of one group of a depthwise layer. Its input is copied, between columns of zeros.
//   filters   of one or two narrow groups. Each input is repeated across its group's lanes.
#pragma once

#include "core/visibility.h"
#include "cpu/band_layout.h"
#include "cpu/kernels/box.h"

namespace tw::cpu::TW_ISA {

constexpr int kBandVectors = kBandLanes / kLanes;

// Where a tile stops along a band, in words. Its terms are the columns of taps that meet an input.
struct Stop {
  std::int32_t input, output, weights;
  std::uint8_t lane, terms;
  std::int16_t second_half;  // From the first half's input, if the lanes are filters.
};

// Weights lie as [tile][tap along the width][channel][tap along the height][lane].
struct BandBuffers {
  PrefetchQueue next;
  Stop stops[kBandStops];
  alignas(kLineBytes) float bias[kBandFilters];
  alignas(kLineBytes) float weights[kBandWeights + kBandLanes];
  alignas(kLineBytes) float totals[kBandWeights];
  // The odd lengths keep the three out of one another's cache sets.
  alignas(kLineBytes) float zeros[kPlaneWords + 11 * kLineWords];
  alignas(kLineBytes) float inputs[kPlaneWords + 23 * kLineWords];
  alignas(kLineBytes) float outputs[kPlaneWords];
};

// What is the same for every band. Steps are in words.
struct Sweep {
  Index stops, tiles;
  Index last_lane;  // Where the last tile starts. It may overlap the one before.
  Index channels, channel_weights, tile_weights;
  Index input_step, weight_step;  // From term to term.

  TW_INLINE Index first_lane(Index tile) const { return min(tile * kBandLanes, last_lane); }
};

// Rows of outputs that meet the same taps. Past `rows`, `outputs` repeats the last.
struct Band {
  Index rows, taps, stride, first_weight;
  const float* inputs[(kBandRows - 1) * kBandStride + kBandTaps];
  float* outputs[kBandRows];
};

// A box's rows in one image, and in one group if the lanes are pixels.
struct Plane {
  const Correlation* box;  // Null if there is no such plane.
  Offsets origin;
};

class BandSweep {
 public:
  BandSweep(const ConvTask& task, BandBuffers& buffers, bool sums_weights);

  // For each box, calls start(group), body(plane) for each image, and finish(group). The plane's
  // inputs are loaded.
  template <class Start, class Body, class Finish>
  void for_each_plane(const Start& start, const Body& body, const Finish& finish) {
    const Index groups = by_pixel ? task_.nest.groups.size : 1;
    Correlation next_box = task_.cut.box(task_.nest, task_.first_box);
    for (Index index = task_.first_box + 1; index <= task_.end_box; ++index) {
      const Correlation box = next_box;
      if (index < task_.end_box) next_box = task_.cut.box(task_.nest, index);
      const Index images = box.axes[0].outputs.size;
      const auto after = [&](Index image, Index group) {
        if (image + 1 < images) return plane(box, image + 1, group);
        if (group + 1 < groups) return plane(box, 0, group + 1);
        return index < task_.end_box ? plane(next_box, 0, 0) : Plane{};
      };
      for (Index group = 0; group < groups; ++group) {
        start(group);
        for (Index image = 0; image < images; ++image) {
          const Plane now = plane(box, image, group);
          load_inputs(now);
          queue(now, after(image, group));
          body(now);
        }
        finish(group);
      }
    }
  }

  // Calls body(band).
  template <class Body>
  void for_each_band(const Plane& plane, const Body& body) const {
    const Index rows = plane.box->axes[2].outputs.size, gap = task_.input_spacing[2];
    for (Index first = 0; first < rows; first += kBandRows * gap) {
      for (Index row = first; row < min(first + gap, rows); ++row) body(band(plane, row));
    }
  }

  // Calls body(box, first word in the tile) over the weights of up to a tile of the task's filters.
  template <class Body>
  void for_each_weight_box(Index first, Index count, const Body& body) const {
    const Index each = task_.nest.filters.size;
    const Index run = each == 1 || each % kBandLanes == 0 ? count : kHalfTile;
    for (Index lane = 0; lane < count && first + lane < filters.size; lane += run) {
      for (Index phase = 0; phase < task_.input_spacing[2]; ++phase) {
        body(weights(first + lane, run, phase), lane + first_weight(phase));
      }
    }
  }

  Box outputs(const Plane& plane) const;  // As they lie in the buffer.

  const bool by_pixel;
  const Loop channels, filters;  // Of all the task's groups. They have no step in the weights.
  bool outputs_in_place;
  Sweep sweep{};

 private:
  void clear_padding();
  void list_stops();
  static Plane plane(const Correlation& box, Index image, Index group);
  Interval input_rows(const Plane& plane) const;
  Box inputs(const Plane& plane, Interval rows) const;
  void load_inputs(const Plane& plane);
  void queue(const Plane& now, const Plane& next);
  Band band(const Plane& plane, Index row) const;

  // The taps along the height lie in order of their remainder modulo the inputs' spacing.
  Box weights(Index first, Index count, Index phase) const;
  Index first_weight(Index phase) const {
    return phase * ceil_div(task_.nest.axes[2].taps.size, kBandStride) * kBandLanes;
  }

  const ConvTask& task_;
  BandBuffers& buffers_;
  bool sums_weights_, inputs_in_place_;
  PlaneSteps input_, output_;      // In the tensor or the buffer.
  Index padding_;                  // Before a copied row of pixels.
  Interval rows_{};                // Of the input, that the plane reads.
  const float* inputs_ = nullptr;  // The first of them.
};

// Each input is repeated across `Spread` lanes.
template <int Spread, int Taps, int Stride>
struct BandShape {
  static constexpr int kSpread = Spread, kTaps = Taps, kStride = Stride;
  static constexpr int kVectors = max(Spread / kLanes, 1);  // That one load of inputs serves.
};

// Calls body(shape) with the band's BandShape.
template <class Body>
TW_INLINE void with_band_shape(const Correlation& nest, const Band& band, const Body& body) {
  with_constant<kBandTaps>(band.taps, [&](auto taps) {
    with_constant<(taps > 1 ? kBandStride : 1)>(band.stride, [&](auto stride) {
      if constexpr (taps <= kBandGroupTaps) {
        if (nest.filters.size % kBandLanes == 0) return body(BandShape<kBandLanes, taps, stride>{});
        if (nest.filters.size > 1) return body(BandShape<max(kHalfTile, kLanes), taps, stride>{});
      }
      body(BandShape<1, taps, stride>{});
    });
  });
}

// Calls body(stop) for each, and meanwhile fetches the next plane.
template <class Body>
TW_INLINE void for_each_stop(const Sweep& sweep, BandBuffers& buffers, const Body& body) {
  for (const Stop *stop = buffers.stops, *end = stop + sweep.stops; stop != end; ++stop) {
    buffers.next.fetch_share();
    body(*stop);
  }
}

// Calls body(first vector, input, weights) for each of a stop's terms and channels, and each run of
// vectors that share their inputs.
template <class Shape, class Body>
TW_INLINE void for_each_column(const Sweep& sweep, const Stop& stop, const Body& body) {
  Index input = stop.input, weights = stop.weights;
  for (Index left = stop.terms; left > 0; --left) {
    for (Index channel = 0; channel < (Shape::kSpread > 1 ? sweep.channels : 1); ++channel) {
      Index at = input + channel;
      asm("" : "+r"(at));  // Or the compiler steps a pointer for each row.
      unroll<kBandVectors / Shape::kVectors>([&](auto run) TW_INLINE_LAMBDA {
        constexpr int kVector = run * Shape::kVectors, kLane = kVector * kLanes;
        const Index shift = Shape::kSpread == 1 ? kLane : run * stop.second_half;
        body(Constant<kVector>{}, at + shift, weights + channel * sweep.channel_weights + kLane);
      });
    }
    input += sweep.input_step;
    weights += sweep.weight_step;
  }
}

// Calls body(tap, vector) for a column of taps, in a run of vectors.
template <class Shape, class Body>
TW_INLINE void for_each_weight(const Body& body) {
  unroll<Shape::kTaps * Shape::kVectors>(
      [&](auto i) TW_INLINE_LAMBDA { body(i / Shape::kVectors, i % Shape::kVectors); });
}

// Calls body(row, tap, vector, input) for each multiply in a column, and loads each input once.
template <int Rows, class Shape, class Body>
TW_INLINE void slide_down(const Band& band, Index at, const Body& body) {
  unroll<(Rows - 1) * Shape::kStride + Shape::kTaps>([&](auto place) TW_INLINE_LAMBDA {
    const float* word = band.inputs[place] + at;
    const Vec input = in_register(Shape::kSpread > 1 ? splat(*word) : load(word));
    unroll<Rows>([&](auto row) TW_INLINE_LAMBDA {
      constexpr int kTap = place - row * Shape::kStride;
      if constexpr (kTap >= 0 && kTap < Shape::kTaps) {
        unroll<Shape::kVectors>([&](auto v) TW_INLINE_LAMBDA { body(row, kTap, v, input); });
      }
    });
  });
}

}  // namespace tw::cpu::TW_ISA
