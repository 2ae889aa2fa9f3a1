// What both forms of the direct kernel are made of.
#pragma once

#include "gpu/kernels/direct_arguments.h"
#include "gpu/kernels/scalars.h"

namespace tw::gpu {

// A unit's elements at one pixel, as they were loaded: widening them would wait for the load.
template <class T, int Count, bool InChunks>
class Pixel {
 public:
  Pixel() = default;

  // The first `count` are `stride` bytes apart, and the rest are zero.
  TW_INLINE Pixel(bool valid, Address from, Index stride, int count) {
    TW_UNROLL for (int i = 0; i < kLoads; ++i) {
      const bool wanted = valid && (i == 0 || i * (Count / kLoads) < count);
      loaded_[i] =
          load_global<Load>(or_zeros(wanted, from + i * (InChunks ? kChunkBytes : stride)));
    }
  }

  TW_INLINE float operator[](int i) const {
    if constexpr (InChunks) {
      return element<T>(loaded_[i / kPerChunk<T>], i % kPerChunk<T>);
    } else {
      return T::widen(loaded_[i], 0);
    }
  }

 private:
  static constexpr int kLoads = InChunks ? Count / kPerChunk<T> : Count;
  using Load = decltype([] {
    if constexpr (InChunks) {
      return Chunk{};
    } else {
      return typename T::Bits{};
    }
  }());
  Load loaded_[kLoads] = {};
};

// The inputs that a run of outputs and a block of taps meet on the last axis. As either slides on,
// `Fresh` of them are new.
template <class T, UnitShape Shape, int Fresh>
class InputWindow {
 public:
  // The window begins at input `first`, which lies at `from` if it is `inside` on the other axes.
  TW_INLINE void start(const TiledAxis& axis, Address from, bool inside, Address first) {
    input_ = first;
    end_ = inside ? axis.inputs : 0;
    address_ = from;
    TW_UNROLL for (int i = 0; i < kKept; ++i) pixels_[i] = next(axis);
  }

  TW_INLINE void load_fresh(const TiledAxis& axis) {
    TW_UNROLL for (int i = kKept; i < kLength; ++i) pixels_[i] = next(axis);
  }

  // Comes after the inputs' use, since moving them waits for their loads.
  TW_INLINE void slide() {
    TW_UNROLL for (int i = 0; i < kKept; ++i) pixels_[i] = pixels_[i + Fresh];
  }

  TW_INLINE const auto& operator[](int i) const { return pixels_[i]; }

 private:
  static constexpr int kLength = Shape.run + Shape.taps - 1, kKept = kLength - Fresh;
  using Inputs = Pixel<T, Shape.inputs(), (Shape.inputs() > 1)>;

  TW_INLINE Inputs next(const TiledAxis& axis) {
    const Inputs loaded(input_ < end_, address_, 0, Shape.inputs());
    input_ += axis.input_gap;
    address_ += static_cast<Address>(axis.input_gap) * axis.input_stride;
    return loaded;
  }

  Inputs pixels_[kLength];
  Address input_ = 0, end_ = 0, address_ = 0;
};

// Calls visit(input, weight, output) for each product of a unit's elements.
template <UnitShape Shape>
TW_INLINE void for_each_product(const auto& visit) {
  TW_UNROLL for (int weight = 0; weight < Shape.weights(); ++weight) {
    const int input = weight / Shape.filters, filter = weight % Shape.filters;
    visit(input, weight, input / Shape.channels * Shape.filters + filter);
  }
}

// Where one of a unit's weights lies from the first.
template <UnitShape Shape>
TW_INLINE Offsets weight_offsets(const TiledNest& nest, int weight) {
  Offsets at;
  at.advance(nest.filters.step, weight % Shape.filters);
  at.advance((Shape.groups > 1 ? nest.groups : nest.channels).step, weight / Shape.filters);
  return at;
}

// A thread's place in its workgroup. A few threads may be left without one.
struct Seat {
  int slot, worker;
  bool taken;

  TW_INLINE explicit Seat(const DirectArguments& a) {
    Index outer = thread_index();
    const Index inner = next_digit(outer, a.inner_threads);
    slot = static_cast<int>(a.slots_inner ? inner : outer);
    worker = static_cast<int>(a.slots_inner ? outer : inner);
    taken = slot < a.slots && worker < a.workers;
  }
};

// The first output of a strip, on each axis.
struct StripStart {
  Index outputs[kSlidingAxes] = {};

  TW_INLINE StripStart(const DirectArguments& a, Index strip, Offsets& at) {
    const TiledAxis* axes = a.nest.axes;
    if (!a.strips_inner) outputs[2] = axes[2].outputs.take_single(strip, at);
    outputs[3] = axes[3].outputs.take(strip, at);
    if (a.strips_inner) outputs[2] = axes[2].outputs.take_single(strip, at);
    outputs[1] = axes[1].outputs.take_single(strip, at);
    outputs[0] = axes[0].outputs.take_single(strip, at);
  }
};

// Adds up, in a fixed order, the sums of `count` threads that lie `gap` apart. This thread is at
// `place` among them, and the one at place 0 gets the totals. Every thread must call it.
template <int Rows, int Columns>
TW_INLINE void add_across_threads(float (&sums)[Rows][Columns], int place, int count, int gap) {
  auto& passed = shared<float[Rows * Columns][kThreads]>();
  for (int kept = (count + 1) / 2; count > 1; count = kept, kept = (kept + 1) / 2) {
    if (place >= kept && place < count) {
      TW_UNROLL for (int i = 0; i < Rows * Columns; ++i) {
        store_shared(&passed[i][thread_index()], sums[i / Columns][i % Columns]);
      }
    }
    barrier();
    if (place + kept >= count) continue;
    TW_UNROLL for (int i = 0; i < Rows * Columns; ++i) {
      sums[i / Columns][i % Columns] += load_shared(&passed[i][thread_index() + kept * gap]);
    }
  }
}

// Declares tw_<op>_<type>_<unit>, for every unit.
#define TW_DIRECT_KERNELS(op, Task, type, T)         \
  TW_DIRECT_KERNEL(op, Task, type, T, single)        \
  TW_DIRECT_KERNEL(op, Task, type, T, long_single)   \
  TW_DIRECT_KERNEL(op, Task, type, T, four_filters)  \
  TW_DIRECT_KERNEL(op, Task, type, T, eight_filters) \
  TW_DIRECT_KERNEL(op, Task, type, T, group_chunk)   \
  TW_DIRECT_KERNEL(op, Task, type, T, channel_chunk)
// NOLINTBEGIN(bugprone-macro-parentheses): `Task` is a template.
#define TW_DIRECT_KERNEL(op, Task, type, T, unit) \
  TW_KERNEL(tw_##op##_##type##_##unit, DirectArguments, Task<T, Unit::unit>)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tw::gpu
