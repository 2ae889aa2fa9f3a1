// The depthwise kernel for the weight gradient. depthwise_sweep.h describes its tiles. Each box has
// sums of its own, which then join the totals, so that no chain of additions grows long.
#include "cpu/kernels/depthwise_sweep.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

// A spare row could bring in a NaN from an input that no tap reads, so the rows are exact.
template <int Rows, int Taps, int Stride>
[[gnu::noinline]] void sum_band(const Sweep& sweep, const Band& band, DepthwiseBuffers& buffers) {
  for_each_stop(sweep, buffers, [&](const Stop& stop) TW_INLINE_LAMBDA {
    Index input = stop.input, weight = stop.weights;
    Vec gradients[Rows][kBandVectors];
    unroll<Rows>([&](auto row) TW_INLINE_LAMBDA {
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        gradients[row][v] = load(band.outputs[row] + stop.output + v * kLanes);
      });
    });
    for (Index left = stop.terms; left > 0; --left) {
      asm("" : "+r"(input));  // Or the compiler steps a pointer for each row.
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        Vec products[Taps];
        slide_down<Rows, Taps, Stride>(
            band, input + v * kLanes, [&](Index row, Index tap, Vec x) TW_INLINE_LAMBDA {
              const Vec gradient = gradients[row][v];
              products[tap] = row == 0 ? x * gradient : products[tap] + x * gradient;
            });
        unroll<Taps>([&](auto tap) TW_INLINE_LAMBDA {
          float* sum = buffers.weights + weight + tap * kBandLanes + v * kLanes;
          store(sum, load(sum) + products[tap]);
        });
      });
      input += sweep.input_step;
      weight += sweep.weight_step;
    }
  });
}

class DepthwiseWeights {
 public:
  DepthwiseWeights(const ConvTask& task, std::byte* scratch)
      : task_(task),
        buffers_(buffers_in<DepthwiseBuffers>(scratch)),
        sweep_(task, buffers_, true),
        tile_words_(sweep_.sweep.tile_weights) {}

  void run() {
    const Index tiles = ceil_div(task_.nest.groups.size, kBandLanes);
    clear(buffers_.totals, tiles * tile_words_);
    sweep_.for_each_plane(
        [&](Index) {
          clear(buffers_.weights, (sweep_.by_group ? tiles : 2) * tile_words_ + kBandLanes);
        },
        [&](const Plane& plane) { multiply(plane); },
        [&](Index group) { sweep_.by_group ? add_lanes_of_groups() : add_lanes_of_pixels(group); });
    for (Index tile = 0; tile < tiles; ++tile) {
      sweep_.weights(tile * kBandLanes, kBandLanes, 0).store(buffers_.totals + tile * tile_words_);
    }
  }

 private:
  void multiply(const Plane& plane) {
    if (!sweep_.outputs_in_place) sweep_.outputs(plane).load(buffers_.outputs);
    sweep_.for_each_band(plane, [&](const Band& band) {
      with_band_shape(band, [&](auto taps, auto stride) {
        with_constant<kBandRows>(band.rows, [&](auto rows) {
          sum_band<rows, taps, stride>(sweep_.sweep, band, buffers_);
        });
      });
    });
  }

  // The totals' tiles do not overlap.
  void add_lanes_of_groups() {
    for (Index tile = 0; tile < sweep_.sweep.tiles; ++tile) {
      const Index repeated = tile * kBandLanes - sweep_.sweep.first_lane(tile);
      for (Index word = tile * tile_words_; word < (tile + 1) * tile_words_; word += kLanes) {
        float* total = buffers_.totals + word;
        store(total, load(total) + load(buffers_.weights + word + repeated));
      }
    }
  }

  void add_lanes_of_pixels(Index group) {
    const Index width = task_.nest.axes[3].outputs.size;
    const auto repeated = static_cast<float>(round_up(width, kBandLanes) - width);
    float* totals = buffers_.totals + group / kBandLanes * tile_words_ + group % kBandLanes;
    for (Index word = 0; word < tile_words_; word += kBandLanes) {
      Vec sum{};
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        const float* whole = buffers_.weights + word + v * kLanes;
        const auto is_new = lane_numbers() + static_cast<float>(v * kLanes) >= repeated;
        sum += load(whole) + (is_new ? load(whole + tile_words_) : Vec{});
      });
      totals[word] += sum_lanes(sum);
    }
  }

  const ConvTask& task_;
  DepthwiseBuffers& buffers_;
  DepthwiseSweep sweep_;
  Index tile_words_;
};

}  // namespace

void depthwise_weights(const ConvTask& task, std::byte* scratch) {
  DepthwiseWeights(task, scratch).run();
}

}  // namespace tw::cpu::TW_ISA
