// What the direct kernels share. They serve layers with too few filters in a group to fill a
// vector, so the lanes hold neighbouring pixels, or neighbouring groups.
//
// A tile is some vectors of outputs for up to three filters. With one filter, that costs a load for
// every multiply; so where it can, a tile slides along an axis, and each input that it loads meets
// all of that axis's taps.
#pragma once

#include "cpu/direct_layout.h"
#include "cpu/kernels/patch.h"

namespace tw::cpu::TW_ISA {

// Two places for each item of a list: one in the patch, and one among the outputs or the weights.
template <Index Capacity>
struct Places {
  Index count;
  alignas(kLineBytes) std::int32_t in_patch[Capacity + kDirectMostRows];
  alignas(kLineBytes) std::int32_t other[Capacity + kDirectMostRows];
};

struct DirectBuffers {
  PrefetchQueue next;
  // Vectors of windows, and the terms in a window. Both leave out the axis that tiles slide along.
  Places<kDirectVectors> windows;
  Places<kDirectTerms> terms;
  // For each window, a bit for each term that meets no padding. Only for inputs in place.
  std::uint64_t live_terms[kDirectVectors];
  alignas(kLineBytes) float patch[kDirectWords + 3 * kLineWords];
  alignas(kLineBytes) float outputs[kDirectWords + 5 * kLineWords];
  alignas(kLineBytes) float weights[2 * kDirectWords];  // [term][filter][group]
};

// The axis along which tiles slide.
struct Slide {
  Index stride = 0;  // In taps. Zero if they do not slide.
  Index outputs = 1, taps = 1;
  Index input_step = 0, output_step = 0, weight_step = 0;
  // For inputs in place: where the first window starts in its row, and where the row ends.
  Index first_input = 0, row_words = INT64_MAX;
};

// The layout of one box and one block of terms.
class DirectBlock {
 public:
  DirectBlock(const ConvTask& task, DirectBuffers& buffers, bool sums_weights);

  // Returns whether the windows differ from the last block's, and so have been listed afresh.
  bool load_patch(const Correlation& block);
  void queue_patch(const Correlation& block) const;

  // The tensor's own memory if tiles can use it as it lies, and otherwise the buffer. Copying would
  // leave the memory idle, and thin layers are bound by it.
  const float* input_words() const;
  float* output_words(const Correlation& box) const;
  Box outputs(const Correlation& box) const;
  Box weights(const Correlation& block) const;  // Its words count from first_weight.

  // Of a slide, for each window, vector of groups and filter.
  Index sliding_tiles() const {
    return buffers_.windows.count * ceil_div(groups, groups_at_once) * filters *
           ceil_div(slide.outputs, kSlideOutputs);
  }

  std::uint64_t live_terms(Index window) const {
    return inputs_in_place ? buffers_.live_terms[window] : ~std::uint64_t{0};
  }

  const bool by_group;
  const Index groups, filters;
  const Index groups_at_once, group_words;  // In a vector; and in the weights, with spare lanes.

  DirectLayout layout;
  Slide slide;
  bool inputs_in_place = false, outputs_in_place = false;
  Index row_vectors = 0, patch_group_step = 0, first_weight = 0;

 private:
  bool can_use_inputs_in_place() const;
  bool can_use_outputs_in_place() const;
  void lay_out_patch();
  void mark_live_terms(const Correlation& listed, const TermOrder& numbers);
  bool slides() const;
  bool same_windows(const Correlation& block) const;
  void lay_out();
  void output_steps(const Correlation& box, Index (&steps)[kSlidingAxes]) const;

  const ConvTask& task_;
  DirectBuffers& buffers_;
  bool sums_weights_;
  Correlation block_{.channels = {.size = 0}};
  Patch patch_{};
  Index channel_step_ = 0;
};

// Calls body(first, count as a constant) over the filters, in even shares.
template <class Body>
TW_INLINE void for_each_filter_tile(Index filters, const Body& body) {
  for (Index first = 0, tiles = ceil_div(filters, kDirectTileFilters); tiles > 0; --tiles) {
    const Index count = ceil_div(filters - first, tiles);
    with_constant<kDirectTileFilters>(count, [&](auto constant) { body(first, constant); });
    first += count;
  }
}

template <bool ByGroup, int Taps, int Stride>
struct SlideShape {
  static constexpr bool kByGroup = ByGroup;
  static constexpr int kTaps = Taps, kStride = Stride;
};

// Calls body(shape) with the block's slide as a SlideShape.
template <class Body>
TW_INLINE void with_slide_shape(const DirectBlock& block, const Body& body) {
  with_constant<kSlideTaps>(block.slide.taps, [&](auto taps) {
    if constexpr (taps > 1) {
      if (!block.by_group) return body(SlideShape<false, taps, 1>{});
      if (block.slide.stride == 2) return body(SlideShape<true, taps, 2>{});
    }
    body(SlideShape<true, taps, 1>{});
  });
}

// Calls body(first, count as a constant) over the outputs along a slide.
template <class Body>
TW_INLINE void for_each_sliding_tile(Index outputs, const Body& body) {
  Index first = 0;
  for (Index left = shortened_tiles(outputs); left > 0; --left, first += kSlideOutputs - 1) {
    body(first, Constant<kSlideOutputs - 1>{});
  }
  for (; first + kSlideOutputs <= outputs; first += kSlideOutputs) {
    body(first, Constant<kSlideOutputs>{});
  }
  for (; first + 3 <= outputs; first += 3) body(first, Constant<3>{});
  for (; first < outputs; ++first) body(first, Constant<1>{});
}

// Calls body(output, tap, input) for each pair, from output `first` on, and loads each input once.
// Tiles of groups skip those outside the row.
template <int Outputs, class Shape, class Body>
TW_INLINE void slide_over(const float* row, const Slide& slide, Index first, const Body& body) {
  const Index step = slide.input_step;
  const auto end = static_cast<std::uint64_t>(slide.row_words);
  Index at = slide.first_input + first * Shape::kStride * step;
  unroll<(Outputs - 1) * Shape::kStride + Shape::kTaps>([&](auto place) TW_INLINE_LAMBDA {
    if (!Shape::kByGroup || static_cast<std::uint64_t>(at) < end) [[likely]] {
      const Vec input = in_register(load(row + at));
      unroll<Shape::kTaps>([&](auto tap) TW_INLINE_LAMBDA {
        constexpr int kOutput = (place - tap) / Shape::kStride;
        if constexpr (place >= tap && place == kOutput * Shape::kStride + tap &&
                      kOutput < Outputs) {
          body(kOutput, tap, input);
        }
      });
    }
    at += step;
    asm("" : "+r"(at));  // Or the compiler keeps every multiple of the step, on the stack.
  });
}

// sum(i, j) = Σₖ patch[rows[i] + depth[k]] · factor(k, j), lane by lane.
template <int Rows, int Filters, class Factor>
TW_INLINE Tile<Floats, Rows, Filters> weigh(const float* patch, const std::int32_t* rows,
                                            const std::int32_t* depth, Index begin, Index end,
                                            const Factor& factor) {
  const float* starts[Rows];
  unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
    starts[i] = patch + rows[i];
    asm("" : "+r"(starts[i]));  // Hides the common base, as in block_product.cpp.
  });
  Tile<Floats, Rows, Filters> tile;
  tile.accumulate(
      begin, end, [&](Index i, Index k) TW_INLINE_LAMBDA { return load(starts[i] + depth[k]); },
      factor);
  return tile;
}

}  // namespace tw::cpu::TW_ISA
