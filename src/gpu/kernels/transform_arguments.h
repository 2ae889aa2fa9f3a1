// The arguments of the Winograd and FFT kernels.
//
// Both cut a correlation into tiles of outputs, terms (a channel and a block of taps) and filters,
// and transform three kinds of small box into spectra. At each point of the spectrum,
//
//   outputs[tile, filter] = Σ inputs[tile, term] · taps[filter, term]
//
// or, for a weight gradient, the same with the taps as the unknown. Values travel in pairs. For
// Winograd those are neighbouring channels or filters. For the FFT they are the two halves of a
// tile's last axis, as real and imaginary parts, which real taps never mix.
#pragma once

#include "core/winograd.h"
#include "gpu/kernels/tiled_nest.h"

namespace tw::gpu {

constexpr int kTilePairs = 4096;  // In LDS.

enum class Side { inputs, taps, outputs };

// Divides numbers up to kTilePairs.
struct SmallDivisor {
  int value = 1;
  float inverse = 1;
};

// The masks let the compiler use a 24-bit multiply, which is four times quicker on AMD's GPUs.
TW_INLINE int small_product(int a, int b) { return (a & 0x7fff) * (b & 0x7fff); }

TW_INLINE int take_digit(int& index, const SmallDivisor& size) {
  const int rest = static_cast<int>((static_cast<float>(index) + 0.5F) * size.inverse);
  const int digit = index - small_product(rest, size.value);
  index = rest;
  return digit;
}

// A box of one side, in its tensor.
struct BoxLayout {
  struct Axis {
    SmallDivisor extent;
    Divisor gap;     // In the tensor's indices,
    Index size = 0;  // of which there are this many.
    Address step = 0, addend_step = 0;
  };

  Side side = Side::inputs;
  Axis axes[kBoxAxes];
  // From the first of a pair to the second: on the last axis, and in memory.
  int second_shift = 0;
  Address second_step = 0, second_addend_step = 0, second_bias_step = 0;
};

// A workgroup holds the boxes of a few rows and columns of a matrix, in its lanes. The threads that
// share a lane are its workers. A thread's index has a field of bits for each of the three.
struct Seating {
  int row_bits = 0, column_bits = 0;
  int row_shift = 0, column_shift = 0, worker_shift = 0;

  TW_INLINE int lane_bits() const { return row_bits + column_bits; }
};

struct TileArguments {
  Pass pass;
  TiledNest nest;
  SmallDivisor sides[kBoxAxes];  // Of the spectrum.
  int points = 1;
  Seating seating;
  Divisor column_blocks, row_blocks;    // A task is one of each, for one group.
  Index rows = 0, columns = 0;          // In all.
  winograd::Matrix matrices[kBoxAxes];  // Winograd's, filled out with zeros.
};

// Between one side's boxes and a chunk of its matrices in the workspace.
struct TransformArguments : TileArguments {
  BoxLayout box;
  Index first_row = 0, first_column = 0, first_group = 0;
  Index chunk_rows = 0, chunk_columns = 0;  // Those beyond the whole matrix are zero.
  Matrix spectrum;
  Index group_stride = 0, point_stride = 0;
  DType spectrum_dtype = DType::kF32;  // Results are always fp32.
};

// Both transforms, the products and the inverse in one kernel. The sums are over terms or, for a
// weight gradient, over tiles.
struct FusedArguments : TileArguments {
  BoxLayout inputs, known, unknown;
  Index steps = 0, split_steps = 0;
};

// Columns are the filters of every group, and rows are whichever of tiles and terms is not summed.
struct FusedFftArguments : FusedArguments {
  Divisor filters;
  int turns = 1;  // The blocks of rows that a task takes.
};

// The small tile, on the last two axes. A task has a square of the unknown's matrix.
constexpr int kFusedSide = 32, kFusedStepTerms = 8;

struct FusedWinogradArguments : FusedArguments {
  Index summed = 0;  // The length of each sum.
};

}  // namespace tw::gpu
