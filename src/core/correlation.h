// The loop nest that every direction of a convolution reduces to. For each phase and group,
//
//   output[o, f] = activation(Σ weight[f, c, t] · input[i, c] + bias[f] + addend[o, f])
//
// where i = first_input + o · stride + t · dilation on each axis, and inputs outside the tensor are
// zero. A weight gradient runs the same nest with the other unknown:
//
//   weight[f, c, t] = Σ output[o, f] · input[i, c] + addend[f, c, t]
//
// A slice of a nest is a nest, so it also describes a task. Kernels include this file.
#pragma once

#include "core/activation.h"
#include "core/dtype.h"

namespace tw {

// One number for each tensor, in bytes.
struct Offsets {
  Index input = 0, weight = 0, output = 0, bias = 0, addend = 0;

  TW_INLINE void advance(const Offsets& step, Index count) {
    input += step.input * count;
    weight += step.weight * count;
    output += step.output * count;
    bias += step.bias * count;
    addend += step.addend * count;
  }
};

struct Loop {
  Index size = 1;
  Offsets step{};  // Zero if the size is below two.

  // Indices `gap` apart, from `first` on and at most `most` of them. Moves the origin to the first.
  TW_INLINE void narrow(Offsets& origin, Index first, Index most, Index gap = 1) {
    const Offsets single = step;
    size = clamp(ceil_div(size - first, gap), 0, most);
    step = {};
    if (size > 0) origin.advance(single, first);
    if (size > 1) step.advance(single, gap);
  }
};

struct SlidingAxis {
  Loop outputs{}, taps{};  // Neither has a step in the input.
  Index inputs = 1, input_stride = 0;
  Index stride = 1, dilation = 1;  // One if there are no two outputs, or no two taps.
  Index first_input = 0;           // Negative in the padding.

  // The inputs from the first that is read to the last.
  TW_INLINE Index range() const {
    return (outputs.size - 1) * stride + (taps.size - 1) * dilation + 1;
  }
  TW_INLINE bool has_padding() const { return first_input < 0 || first_input + range() > inputs; }

  TW_INLINE void narrow_outputs(Offsets& origin, Index first, Index most, Index gap = 1) {
    outputs.narrow(origin, first, most, gap);
    first_input += first * stride;
    stride = outputs.size > 1 ? stride * gap : 1;
  }
  TW_INLINE void narrow_taps(Offsets& origin, Index first, Index most, Index gap = 1) {
    taps.narrow(origin, first, most, gap);
    first_input += first * dilation;
    dilation = taps.size > 1 ? dilation * gap : 1;
  }
};

constexpr int kSlidingAxes = 4;  // The batch, which has one tap; then depth, height and width.

struct Correlation {
  DType dtype = DType::kF32;
  Activation activation = Activation::kNone;
  // Stride phases that differ only in their weights' and outputs' places. Not in a weight gradient.
  Loop phases[3] = {};
  Loop groups{}, filters{}, channels{};
  SlidingAxis axes[kSlidingAxes] = {};
  Offsets origin{};  // The input's is that of its element 0, not that of first_input.

  TW_INLINE Index pixels() const {
    return axes[0].outputs.size * axes[1].outputs.size * axes[2].outputs.size *
           axes[3].outputs.size;
  }
  TW_INLINE Index taps() const { return axes[1].taps.size * axes[2].taps.size * axes[3].taps.size; }
  TW_INLINE Index phase_count() const { return phases[0].size * phases[1].size * phases[2].size; }
  // Whether there is nothing to multiply. There may still be results to write.
  TW_INLINE bool empty() const { return channels.size == 0 || filters.size == 0 || pixels() == 0; }
};

}  // namespace tw
