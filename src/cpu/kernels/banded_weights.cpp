// The banded kernel for the weight gradient. band_sweep.h describes its tiles. Each box has sums of
// its own, which then join the totals, so that no chain of additions grows long.
#include "cpu/kernels/band_sweep.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

// A spare row could bring in a NaN from an input that no tap reads, so the rows are exact.
template <int Rows, class Shape>
[[gnu::noinline]] void sum_band(const Sweep& sweep, const Band& band, BandBuffers& buffers) {
  for_each_stop(sweep, buffers, [&](const Stop& stop) TW_INLINE_LAMBDA {
    Vec gradients[Rows][kBandVectors];
    unroll<Rows>([&](auto row) TW_INLINE_LAMBDA {
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        gradients[row][v] = load(band.outputs[row] + stop.output + v * kLanes);
      });
    });
    for_each_column<Shape>(sweep, stop, [&](auto first, Index input, Index word) TW_INLINE_LAMBDA {
      Vec products[Shape::kTaps][Shape::kVectors];
      slide_down<Rows, Shape>(
          band, input, [&](Index row, Index tap, Index v, Vec x) TW_INLINE_LAMBDA {
            const Vec gradient = gradients[row][first + v];
            products[tap][v] = row == 0 ? x * gradient : products[tap][v] + x * gradient;
          });
      for_each_weight<Shape>([&](Index tap, Index v) TW_INLINE_LAMBDA {
        float* sum = buffers.weights + word + tap * kBandLanes + v * kLanes;
        store(sum, load(sum) + products[tap][v]);
      });
    });
  });
}

class BandedWeights {
 public:
  BandedWeights(const ConvTask& task, std::byte* scratch)
      : task_(task),
        buffers_(buffers_in<BandBuffers>(scratch)),
        sweep_(task, buffers_, true),
        tile_words_(sweep_.sweep.tile_weights) {}

  void run() {
    const Index tiles = ceil_div(sweep_.filters.size, kBandLanes);
    const Index sum_words = (sweep_.by_pixel ? 2 : tiles) * tile_words_ + kBandLanes;
    clear(buffers_.totals, tiles * tile_words_);
    sweep_.for_each_plane(
        [&](Index) { clear(buffers_.weights, sum_words); },
        [&](const Plane& plane) { multiply(plane); },
        [&](Index group) { sweep_.by_pixel ? add_one_group(group) : add_all_groups(); });
    for (Index tile = 0; tile < tiles; ++tile) {
      sweep_.for_each_weight_box(tile * kBandLanes, kBandLanes, [&](const Box& box, Index word) {
        box.store(buffers_.totals + tile * tile_words_ + word);
      });
    }
  }

 private:
  void multiply(const Plane& plane) {
    if (!sweep_.outputs_in_place) sweep_.outputs(plane).load(buffers_.outputs);
    sweep_.for_each_band(plane, [&](const Band& band) {
      with_band_shape(task_.nest, band, [&]<class Shape>(Shape) {
        with_constant<kBandRows>(
            band.rows, [&](auto rows) { sum_band<rows, Shape>(sweep_.sweep, band, buffers_); });
      });
    });
  }

  // The totals' tiles do not overlap.
  void add_all_groups() {
    for (Index tile = 0; tile < sweep_.sweep.tiles; ++tile) {
      const Index repeated = tile * kBandLanes - sweep_.sweep.first_lane(tile);
      for (Index word = tile * tile_words_; word < (tile + 1) * tile_words_; word += kLanes) {
        float* total = buffers_.totals + word;
        store(total, load(total) + load(buffers_.weights + word + repeated));
      }
    }
  }

  void add_one_group(Index group) {
    const Index width = task_.nest.axes[3].outputs.size;
    const Index repeated = round_up(width, kBandLanes) - width;
    float* totals = buffers_.totals + group / kBandLanes * tile_words_ + group % kBandLanes;
    for (Index word = 0; word < tile_words_; word += kBandLanes) {
      Vec sum{};
      unroll<kBandVectors>([&](auto v) TW_INLINE_LAMBDA {
        const float* whole = buffers_.weights + word + v * kLanes;
        sum += load(whole) + lanes_after(load(whole + tile_words_), repeated - v * kLanes);
      });
      totals[word] += sum_lanes(sum);
    }
  }

  const ConvTask& task_;
  BandBuffers& buffers_;
  BandSweep sweep_;
  Index tile_words_;
};

}  // namespace

void banded_weights(const ConvTask& task, std::byte* scratch) {
  BandedWeights(task, scratch).run();
}

}  // namespace tw::cpu::TW_ISA
