// Carries the boxes of transform_arguments.h between their tensors and LDS.
#pragma once

#include "gpu/kernels/activate.h"
#include "gpu/kernels/scalars.h"
#include "gpu/kernels/transform_arguments.h"

namespace tw::gpu {

using Pair = Vector<float, 2>;

TW_INLINE Pair* tile_memory() {
  return reinterpret_cast<Pair*>(shared<Chunk[kTilePairs * sizeof(Pair) / kChunkBytes]>());
}

// A tile in LDS holds each point's lanes together. The XOR spreads places that are any power of two
// apart over the banks.
TW_INLINE Pair* tile_place(int i) { return tile_memory() + (i ^ ((i >> 4 ^ i >> 8) & 15)); }
TW_INLINE Pair read_tile(int i) { return load_shared(tile_place(i)); }
TW_INLINE void write_tile(int i, Pair value) { store_shared(tile_place(i), value); }

TW_INLINE int thread_bits(int shift, int count) {
  return static_cast<int>(thread_index()) >> shift & ((1 << count) - 1);
}

// A thread's place while it reads or writes a tensor.
struct BoxSeat {
  int row, column, lane, lane_bits, workers, worker;

  TW_INLINE explicit BoxSeat(const Seating& s)
      : row(thread_bits(s.row_shift, s.row_bits)),
        column(thread_bits(s.column_shift, s.column_bits)),
        lane(row << s.column_bits | column),
        lane_bits(s.lane_bits()),
        workers(kThreads >> lane_bits),
        worker(static_cast<int>(thread_index()) >> s.worker_shift & (workers - 1)) {}
};

// Where a tile, a term and a filter begin.
struct Place {
  Offsets at;
  Index outputs[kBoxAxes] = {}, taps[kBoxAxes] = {};
  Index inputs[kBoxAxes] = {};  // From the first window's.
  Index channel = 0, filter = 0;

  TW_INLINE void take_tile(const TiledNest& nest, Index tile) {
    TW_UNROLL for (int i = kBoxAxes - 1; i >= 0; --i) {
      const TiledAxis& axis = nest.axes[i + 1];
      if (axis.outputs.is_one_block()) continue;
      outputs[i] = axis.outputs.take(tile, at);
      inputs[i] += outputs[i] * axis.stride;
    }
    at.advance(nest.axes[0].outputs.step, tile);
  }

  TW_INLINE void take_term(const TiledNest& nest, Index term) {
    channel = nest.channels.take(term, at);
    TW_UNROLL for (int i = kBoxAxes - 1; i >= 0; --i) {
      const TiledAxis& axis = nest.axes[i + 1];
      if (axis.taps.is_one_block()) continue;
      taps[i] = axis.taps.take(term, at);
      inputs[i] += taps[i] * axis.dilation;
    }
  }

  // Each stride phase has filters of its own.
  TW_INLINE void take_filter(const TiledNest& nest, Index index) {
    filter = nest.filters.take(index, at);
    TW_UNROLL for (const Cut& phases : nest.phases) phases.take_single(index, at);
  }

  // For pairs of neighbours: whether the second exists, and moving on to it if `half` is one.
  TW_INLINE bool has_second(const TiledNest& nest, Side side) const {
    return side == Side::outputs ? filter + 1 < nest.filters.size
                                 : channel + 1 < nest.channels.size;
  }
  TW_INLINE bool take_filter_half(const TiledNest& nest, Index half) {
    if (half != 0) at.advance(nest.filters.step, 1);
    return filter + half < nest.filters.size;
  }
  TW_INLINE bool take_channel_half(const TiledNest& nest, Index half) {
    if (half != 0) at.advance(nest.channels.step, 1);
    return channel + half < nest.channels.size;
  }
};

// One lane's box. Elements outside the tensor are read as zero, and never written.
class Box {
 public:
  TW_INLINE Box(const TiledNest& nest, const BoxLayout& layout, Side side, const Place& place,
                bool exists, bool has_second)
      : nest_(&nest), layout_(&layout), at_(place.at), exists_(exists), has_second_(has_second) {
    const bool inputs = side == Side::inputs, taps = side == Side::taps;
    data_ = inputs ? nest.input + at_.input
            : taps ? nest.weight + at_.weight
                   : nest.output + at_.output;
    TW_UNROLL for (int i = 0; i < kBoxAxes; ++i) {
      const BoxLayout::Axis& axis = layout.axes[i];
      const Index first = inputs ? nest.axes[i + 1].first_input + place.inputs[i]
                          : taps ? place.taps[i]
                                 : place.outputs[i];
      begin_[i] = inputs ? count_before(-first, axis.gap) : 0;
      end_[i] = count_before(axis.size - first, axis.gap);
    }
  }

  // Fills every point of the lane.
  TW_INLINE void read(const TileArguments& a, const BoxSeat& seat) const {
    constexpr int kInFlight = 4;
    with_type(nest_->dtype, [&]<class T>(T) {
      for (int first = seat.worker; first < a.points; first += kInFlight * seat.workers) {
        typename T::Bits loaded[kInFlight][2];
        TW_UNROLL for (int i = 0; i < kInFlight; ++i) {
          int point = first + i * seat.workers;
          const int z = take_digit(point, a.sides[2]), y = take_digit(point, a.sides[1]);
          const Element e = element({point, y, z});
          loaded[i][0] = load_global<typename T::Bits>(or_zeros(e.exists[0], e.data));
          loaded[i][1] =
              load_global<typename T::Bits>(or_zeros(e.exists[1], e.data + layout_->second_step));
        }
        keep_order();
        TW_UNROLL for (int i = 0; i < kInFlight; ++i) {
          const int point = first + i * seat.workers;
          if (point >= a.points) break;
          write_tile(point << seat.lane_bits | seat.lane,
                     Pair{T::widen(loaded[i][0], 0), T::widen(loaded[i][1], 0)});
        }
      }
    });
  }

  // To the same place in another channel, which may not exist.
  TW_INLINE void move(Index bytes, bool exists) {
    data_ += bytes;
    exists_ &= exists;
  }

  // Loads the first of each pair, for a box that is one point deep.
  template <class T, int Size>
  TW_INLINE void fetch(typename T::Bits (&loaded)[Size][Size]) const {
    TW_UNROLL for (int y = 0; y < Size; ++y) {
      TW_UNROLL for (int z = 0; z < Size; ++z) {
        const Element e = element({0, y, z});
        loaded[y][z] = load_global<typename T::Bits>(or_zeros(e.exists[0], e.data));
      }
    }
  }

  // Writes the epilogue of the lane's first points, times `scale`.
  TW_INLINE void write(const TileArguments& a, const BoxSeat& seat, float scale) const {
    if (!exists_) return;
    const BoxLayout::Axis* axes = layout_->axes;
    const int count = axes[0].extent.value * axes[1].extent.value * axes[2].extent.value;
    Pair bias = 0;
    if (nest_->bias != 0) {
      bias = load_pair(nest_->bias + at_.bias, layout_->second_bias_step, has_second_);
    }
    for (int i = seat.worker; i < count; i += seat.workers) {
      int x = i;
      const int z = take_digit(x, axes[2].extent), y = take_digit(x, axes[1].extent);
      const Element e = element({x, y, z});
      if (!e.exists[0]) continue;
      const int point = small_product(small_product(x, a.sides[1].value) + y, a.sides[2].value) + z;
      Pair sum = read_tile(point << seat.lane_bits | seat.lane) * scale + bias;
      if (nest_->addend != 0) sum += load_pair(e.addend, layout_->second_addend_step, e.exists[1]);
      float results[] = {sum.x, sum.y};
      activate(nest_->activation, results);
      with_type(nest_->dtype, [&]<class T>(T) {
        store_element<T>(e.data, results[0]);
        if (e.exists[1]) store_element<T>(e.data + layout_->second_step, results[1]);
      });
    }
  }

 private:
  struct Element {
    Address data, addend;
    bool exists[2];
  };

  // How many of 0, gap, 2 · gap… are less than `limit`, as far as any box goes.
  TW_INLINE static int count_before(Index limit, const Divisor& gap) {
    Index count = max(limit, 0) + gap.value - 1;
    next_digit(count, gap);
    return static_cast<int>(min(count, 2 * kTilePairs));
  }

  TW_INLINE Element element(const int (&index)[kBoxAxes]) const {
    Element e{data_, nest_->addend + at_.addend, {exists_, exists_ && has_second_}};
    TW_UNROLL for (int i = 0; i < kBoxAxes; ++i) {
      const BoxLayout::Axis& axis = layout_->axes[i];
      TW_UNROLL for (int half = 0; half < 2; ++half) {
        const int shift = half == 1 && i == kBoxAxes - 1 ? layout_->second_shift : 0;
        const int end = end_[i] - shift < axis.extent.value ? end_[i] - shift : axis.extent.value;
        e.exists[half] &= (index[i] >= begin_[i] - shift) & (index[i] < end);
      }
      e.data += static_cast<unsigned>(index[i]) * axis.step;
      e.addend += static_cast<unsigned>(index[i]) * axis.addend_step;
    }
    return e;
  }

  TW_INLINE Pair load_pair(Address from, Address step, bool has_second) const {
    Pair pair;
    with_type(nest_->dtype, [&]<class T>(T) {
      pair = Pair{load_element<T>(from), load_element<T>(or_zeros(has_second, from + step))};
    });
    return pair;
  }

  const TiledNest* nest_;
  const BoxLayout* layout_;
  Offsets at_;
  Address data_;
  int begin_[kBoxAxes], end_[kBoxAxes];  // Of the indices that lie in the tensor.
  bool exists_, has_second_;
};

}  // namespace tw::gpu
