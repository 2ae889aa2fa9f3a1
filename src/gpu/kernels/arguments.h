// The boundary between the GPU solvers and the kernels: each kernel takes one of these structs.
// Strides are in bytes. A task is the work of one workgroup.
#pragma once

#include <cstdint>

#include "core/activation.h"
#include "core/dtype.h"
#include "core/gate.h"
#include "core/index.h"

namespace tw::gpu {

using Address = std::uint64_t;  // In device memory.

constexpr int kThreads = 256;    // In every workgroup.
constexpr int kChunkBytes = 16;  // What one thread loads at once.
constexpr int kStepChunks = 4;   // The main loop takes this much of each row in one step.

// How an operand's tile comes from memory. The first two need aligned chunks.
enum class Fetch {
  along_terms,  // Each row is contiguous.
  along_rows,   // Each term is contiguous, so the tile is transposed on its way in.
  gather,       // Any strides.
};

// Divides by a multiplication and a shift, since GPUs have no integer divide.
struct Divisor {
  Index value = 1;
  std::uint64_t multiplier = std::uint64_t{1} << 63;
  int shift = 0;
};

TW_INLINE Index take_digit(Index& index, const Divisor& size) {
  const __uint128_t wide = __uint128_t{static_cast<std::uint64_t>(index) << 1} * size.multiplier;
  const auto rest = static_cast<Index>(static_cast<std::uint64_t>(wide >> 64) >> size.shift);
  const Index digit = index - rest * size.value;
  index = rest;
  return digit;
}

// A launch runs a range of tasks. A sum that is split takes two passes of the same kernel: in the
// first, each task saves its part; the second adds them in order and writes the output.
struct Pass {
  Index first_tile = 0;  // Of the output. The tasks and the partials count from it.
  Index first_task = 0;
  Divisor splits;
  Divisor slices;  // The tasks that share the merging of a tile.
  Address partials = 0;
  bool merging = false;
};

struct Matrix {
  Address data = 0;
  Index row_stride = 0, column_stride = 0;
};

// ---- Products ----
// output[row, column] = activation(Σ left[row, term] · right[column, term] + bias + addend)

constexpr int kBatchAxes = 3;

struct BatchAxis {
  Divisor size;
  Index left = 0, right = 0, bias = 0, addend = 0, output = 0;
};

struct ProductArguments {
  Pass pass;
  // Tasks go along `interleaved`, and then down a band of row tiles before moving across, so that
  // neighbours share the L2 cache.
  Divisor band_tiles, column_tiles, bands;
  BatchAxis interleaved, batch[kBatchAxes];
  Index rows = 0, columns = 0, terms = 0;
  Index steps = 0, split_steps = 0;          // Of the main loop: in all, and in one split.
  Matrix left, right, bias, addend, output;  // The data of the bias and the addend may be null.
  Activation activation = Activation::kNone;
  // Whether a column's rows lie in aligned chunks.
  bool addend_in_chunks = false, output_in_chunks = false;
  bool fp32_result = false;  // The addend and the output are fp32, whatever the operands are.
};

struct MatmulArguments : ProductArguments {
  // To apply the gate, the left operand's rows alternate with those of a second, this far on.
  GateStep gate = GateStep::kNone;
  Index second_left = 0;
  Matrix gate_biases[2];
  Address pre[2] = {}, pre_gradients[2] = {};  // They have the output's strides.
  // If it has data, a row of ones follows the left operand in a tile of its own, and its results
  // go here.
  Matrix column_sums;
};

// The left operand is the values of a packed matrix.
struct SparseArguments : ProductArguments {
  Address positions = 0;
  Index word_stride = 0;
};

// Unsigned, since offsets in the padding may wrap.
struct OperandOffsets {
  Address left = 0, right = 0;

  TW_INLINE void add(const OperandOffsets& gain) { *this = {left + gain.left, right + gain.right}; }
};

struct WindowAxis {
  Divisor outputs, taps;
  Index inputs = 0, stride = 0, dilation = 0, reach = 0, pad = 0;  // reach = (taps - 1) · dilation
  Index input_stride = 0, weight_stride = 0, addend_stride = 0, output_stride = 0;
  // What the offsets gain as this axis moves on and the inner ones start again.
  OperandOffsets carry{};
};

// Few channels would leave most of a step empty, so a step may hold several taps of the last axis.
// That axis then counts such packs as its taps, and this describes the taps within one.
struct TapPack {
  int channel_bits = 0;  // A step has 2^channel_bits channels of each tap.
  Index dilation = 0, reach = 0, weight_stride = 0;
  Index full_below = 0;  // The packs whose first tap is shifted by less than this lack no tap.
};

// Rows are filters, columns are output pixels, and the terms are channels, once for each tap.
// The strides between columns of `right`, `addend` and `output` are those between images.
struct ConvArguments : ProductArguments {
  WindowAxis axes[3];
  TapPack pack;
  OperandOffsets channel_carry;
};

constexpr int kPixelAxes = 4;  // The batch is one of them.

struct PixelAxis {
  Divisor boxes, taps, stride;
  int first_bit = 0, side = 1;  // A term's bits give its place in the box.
  Index outputs = 1, inputs = 1, dilation = 0, pad = 0;
  Index first_clear = 0, clear = 0;  // The outputs in boxes that are full and meet no padding.
  Index input_stride = 0, output_stride = 0, weight_stride = 0, addend_stride = 0;
  OperandOffsets carry{};
};

// Rows are filters, and columns are pairs of a tap and a channel. A step's terms are a box of
// output pixels, whose sides are powers of two. The strides between columns are those between
// channels.
struct WeightGradientArguments : ProductArguments {
  Divisor inner_channels;  // All of them if they go round faster than the taps, and otherwise one.
  PixelAxis axes[kPixelAxes];
  bool boxes_full = false;  // Whether no box overhangs the output.
};

// ---- result[filter] = Σ summand[position, filter] + addend[filter] ----

constexpr int kBiasLoads = 8;  // That a thread has in flight, and that make one step.

// A thread loads a chunk or a single element at a time. A position is one such load, so it may be
// several pixels.
struct BiasGradientArguments {
  Pass pass;
  DType dtype = DType::kF32;
  bool in_chunks = false;
  struct {
    Divisor size;
    Index stride = 0;
  } axes[kPixelAxes];
  Index positions = 0, split_positions = 0, filters = 0;
  int across_bits = 0;             // 2^across_bits threads share a position,
  int load_filters = 1;            // and each has this many filters.
  Matrix summand, addend, result;  // Their rows are filters. The addend's data may be null.
};

}  // namespace tw::gpu
