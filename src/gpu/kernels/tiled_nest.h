// A correlation cut into blocks, as the direct, Winograd and FFT kernels take it.
//
// With g = gcd(stride, dilation), outputs dilation / g apart and taps stride / g apart meet evenly
// spaced inputs. So a block of such outputs and a block of such taps make a plain correlation.
#pragma once

#include "core/correlation.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

constexpr int kBoxAxes = kSlidingAxes - 1;  // All but the batch.

// Most of a nest's loops have one block, and a branch that all lanes share skips their division.
TW_INLINE Index next_digit(Index& index, const Divisor& size) {
  return size.value == 1 ? 0 : take_digit(index, size);
}

// A loop in blocks of `block` indices that lie `gap` apart. The last blocks may be short or empty.
struct Cut : Loop {
  Index block = 1, gap = 1;
  Divisor residues{}, blocks{};  // Modulo the gap; and of each residue.

  TW_INLINE Index count() const { return size == 0 ? 0 : residues.value * blocks.value; }
  TW_INLINE bool is_one_block() const { return (residues.value | blocks.value) == 1; }
  TW_INLINE Index first(Index residue, Index nth) const { return residue + nth * (block * gap); }

  // Takes a block's number from a flat index. Returns its first index, and moves `at` there.
  TW_INLINE Index take(Index& index, Offsets& at) const {
    if (is_one_block()) return 0;
    const Index residue = next_digit(index, residues);
    const Index start = first(residue, next_digit(index, blocks));
    at.advance(step, start);
    return start;
  }

  // The same, for a loop that is cut into single indices.
  TW_INLINE Index take_single(Index& index, Offsets& at) const {
    if (blocks.value == 1) return 0;
    const Index start = take_digit(index, blocks);
    at.advance(step, start);
    return start;
  }
};

struct TiledAxis {
  Cut outputs, taps;  // Unlike a SlidingAxis's, these have steps in the input.
  Index inputs = 1, input_stride = 0;
  Index stride = 1, dilation = 1, first_input = 0;
  Index input_gap = 1;  // Between the inputs that two blocks meet.

  // Unsigned, so that one comparison finds the padding on both sides.
  TW_INLINE Address input(Index output, Index tap) const {
    return static_cast<Address>(first_input + output * stride + tap * dilation);
  }
};

struct TiledNest {
  DType dtype = DType::kF32;
  Activation activation = Activation::kNone;
  Cut phases[3], groups, filters, channels;
  TiledAxis axes[kSlidingAxes];
  // The input's is that of the first window, even in the padding. The last two may be null.
  Address input = 0, weight = 0, output = 0, bias = 0, addend = 0;
};

}  // namespace tw::gpu
