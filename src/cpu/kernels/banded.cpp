// The banded kernel for the output. band_sweep.h describes its tiles.
#include "cpu/kernels/band_sweep.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

template <class Shape>
[[gnu::noinline]] void weigh_band(const Sweep& sweep, const Band& band, BandBuffers& buffers) {
  const float* all_weights = buffers.weights + band.first_weight;
  for_each_stop(sweep, buffers, [&](const Stop& stop) TW_INLINE_LAMBDA {
    Vec sums[kBandRows][kBandVectors] = {};
    for_each_column<Shape>(sweep, stop, [&](auto first, Index input, Index word) TW_INLINE_LAMBDA {
      Vec weights[Shape::kTaps][Shape::kVectors];
      for_each_weight<Shape>([&](Index tap, Index v) TW_INLINE_LAMBDA {
        weights[tap][v] = load(all_weights + word + tap * kBandLanes + v * kLanes);
      });
      slide_down<kBandRows, Shape>(band, input,
                                   [&](Index row, Index tap, Index v, Vec x) TW_INLINE_LAMBDA {
                                     sums[row][first + v] += x * weights[tap][v];
                                   });
    });
    // Upwards, so that the last real row overwrites the spare ones.
    unroll<kBandRows>([&](auto up) TW_INLINE_LAMBDA {
      constexpr int kRow = kBandRows - 1 - up;
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        store(band.outputs[kRow] + stop.output + v * kLanes,
              sums[kRow][v] + load(buffers.bias + stop.lane + v * kLanes));
      });
    });
  });
}

void repeat_first_lane(float* words) {
  const Vec word = splat(*words);
  unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA { store(words + v * kLanes, word); });
}

class BandedOutput {
 public:
  BandedOutput(const ConvTask& task, std::byte* scratch)
      : task_(task), buffers_(buffers_in<BandBuffers>(scratch)), sweep_(task, buffers_, false) {}

  void run() {
    clear(buffers_.bias, sweep_.sweep.tiles * kBandLanes);
    if (!sweep_.by_pixel) load_all_groups();
    const auto start = [&](Index group) {
      if (sweep_.by_pixel) load_one_group(group);
    };
    sweep_.for_each_plane(start, [&](const Plane& plane) { multiply(plane); }, [](Index) {});
  }

 private:
  void multiply(const Plane& plane) {
    sweep_.for_each_band(plane, [&](const Band& band) {
      with_band_shape(task_.nest, band,
                      [&]<class Shape>(Shape) { weigh_band<Shape>(sweep_.sweep, band, buffers_); });
    });
    if (!sweep_.outputs_in_place) sweep_.outputs(plane).store(buffers_.outputs);
  }

  void load_all_groups() {
    const Sweep& sweep = sweep_.sweep;
    if (sweep_.filters.size < kBandLanes) clear(buffers_.weights, sweep.tile_weights);
    for (Index tile = 0; tile < sweep.tiles; ++tile) {
      load_weights(sweep.first_lane(tile), kBandLanes,
                   buffers_.weights + tile * sweep.tile_weights);
    }
    load_bias(0, sweep_.filters.size);
  }

  void load_one_group(Index group) {
    load_weights(group, 1, buffers_.weights);
    for (Index word = 0; word < sweep_.sweep.tile_weights; word += kBandLanes) {
      repeat_first_lane(buffers_.weights + word);
    }
    load_bias(group, 1);
    repeat_first_lane(buffers_.bias);
  }

  void load_weights(Index first, Index count, float* to) const {
    sweep_.for_each_weight_box(first, count,
                               [&](const Box& box, Index word) { box.load(to + word); });
  }

  // Only for outputs in place: a copy of the outputs adds the bias itself.
  void load_bias(Index first, Index count) {
    if (!task_.bias || !sweep_.outputs_in_place) return;
    for (Index i = 0; i < count; ++i) {
      buffers_.bias[i] = read_unaligned<float>(task_.bias + task_.nest.origin.bias +
                                               (first + i) * sweep_.filters.step.bias);
    }
  }

  const ConvTask& task_;
  BandBuffers& buffers_;
  BandSweep sweep_;
};

}  // namespace

void banded(const ConvTask& task, std::byte* scratch) { BandedOutput(task, scratch).run(); }

}  // namespace tw::cpu::TW_ISA
