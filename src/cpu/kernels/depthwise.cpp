// The depthwise kernel for the output. depthwise_sweep.h describes its tiles.
#include "cpu/kernels/depthwise_sweep.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

template <int Taps, int Stride>
[[gnu::noinline]] void weigh_band(const Sweep& sweep, const Band& band, DepthwiseBuffers& buffers) {
  for_each_stop(sweep, buffers, [&](const Stop& stop) TW_INLINE_LAMBDA {
    Index input = stop.input, weight = stop.weights + band.first_weight;
    Vec sums[kBandRows][kBandVectors] = {};
    for (Index left = stop.terms; left > 0; --left) {
      asm("" : "+r"(input));  // Or the compiler steps a pointer for each row.
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        Vec weights[Taps];
        unroll<Taps>([&](auto tap) TW_INLINE_LAMBDA {
          weights[tap] = load(buffers.weights + weight + tap * kBandLanes + v * kLanes);
        });
        slide_down<kBandRows, Taps, Stride>(band, input + v * kLanes,
                                            [&](Index row, Index tap, Vec x) TW_INLINE_LAMBDA {
                                              sums[row][v] += x * weights[tap];
                                            });
      });
      input += sweep.input_step;
      weight += sweep.weight_step;
    }
    // Upwards, so that the last real row overwrites the spare ones.
    unroll<kBandRows>([&](auto up) TW_INLINE_LAMBDA {
      constexpr int kRow = kBandRows - 1 - up;
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        store(band.outputs[kRow] + stop.output + v * kLanes,
              sums[kRow][v] + load(buffers.bias + stop.bias + v * kLanes));
      });
    });
  });
}

void repeat_first_lane(float* words) {
  const Vec word = splat(*words);
  unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA { store(words + v * kLanes, word); });
}

class DepthwiseOutput {
 public:
  DepthwiseOutput(const ConvTask& task, std::byte* scratch)
      : task_(task),
        buffers_(buffers_in<DepthwiseBuffers>(scratch)),
        sweep_(task, buffers_, false) {}

  void run() {
    const Sweep& sweep = sweep_.sweep;
    clear(buffers_.bias, sweep.tiles * kBandLanes);
    if (sweep_.by_group) load_lanes_of_groups();
    const auto start = [&](Index group) {
      if (!sweep_.by_group) load_one_group(group);
    };
    sweep_.for_each_plane(start, [&](const Plane& plane) { multiply(plane); }, [](Index) {});
  }

 private:
  void multiply(const Plane& plane) {
    sweep_.for_each_band(plane, [&](const Band& band) {
      with_band_shape(band, [&](auto taps, auto stride) {
        weigh_band<taps, stride>(sweep_.sweep, band, buffers_);
      });
    });
    if (!sweep_.outputs_in_place) sweep_.outputs(plane).store(buffers_.outputs);
  }

  void load_lanes_of_groups() {
    const Sweep& sweep = sweep_.sweep;
    if (task_.nest.groups.size < kBandLanes) clear(buffers_.weights, sweep.tile_weights);
    for (Index tile = 0; tile < sweep.tiles; ++tile) {
      load_weights(sweep.first_lane(tile), kBandLanes,
                   buffers_.weights + tile * sweep.tile_weights);
    }
    load_bias(0, task_.nest.groups.size);
  }

  void load_one_group(Index group) {
    load_weights(group, 1, buffers_.weights);
    for (Index word = 0; word < sweep_.sweep.tile_weights; word += kBandLanes) {
      repeat_first_lane(buffers_.weights + word);
    }
    load_bias(group, 1);
    repeat_first_lane(buffers_.bias);
  }

  void load_weights(Index first_group, Index groups, float* to) const {
    for (Index phase = 0; phase < task_.input_spacing[2]; ++phase) {
      sweep_.weights(first_group, groups, phase).load(to + sweep_.first_weight(phase));
    }
  }

  // Otherwise the copy of the outputs adds it.
  void load_bias(Index first_group, Index groups) {
    if (!task_.bias || !sweep_.outputs_in_place) return;
    const Correlation& nest = task_.nest;
    for (Index i = 0; i < groups; ++i) {
      buffers_.bias[i] = read_unaligned<float>(task_.bias + nest.origin.bias +
                                               (first_group + i) * nest.groups.step.bias);
    }
  }

  const ConvTask& task_;
  DepthwiseBuffers& buffers_;
  DepthwiseSweep sweep_;
};

}  // namespace

void depthwise(const ConvTask& task, std::byte* scratch) { DepthwiseOutput(task, scratch).run(); }

}  // namespace tw::cpu::TW_ISA
