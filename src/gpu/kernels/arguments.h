// The boundary between the GPU solvers and the kernels: each kernel takes one of these structs.
// Strides are in bytes. A task is the work of one workgroup.
#pragma once

#include <cstdint>

#include "core/index.h"
#include "core/visibility.h"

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
// first, each task saves its part; in the second, they are added in order and the output is
// written.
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

// ---- output[row, column] = Σ left[row, term] · right[column, term] + bias[row, column] ----

constexpr int kBatchAxes = 3;

struct BatchAxis {
  Divisor size;
  Index left = 0, right = 0, bias = 0, output = 0;
};

struct ProductArguments {
  Pass pass;
  // Tasks go down a band of row tiles before moving across, so that neighbours share the L2 cache.
  Divisor band_tiles, column_tiles, bands;
  BatchAxis batch[kBatchAxes];
  Index rows = 0, columns = 0, terms = 0;
  Index steps = 0, split_steps = 0;  // Of the main loop: in all, and in one split.
  Matrix left, right, bias, output;  // The bias's data may be null.
  bool output_in_chunks = false;     // Whether a column's rows can be stored as aligned chunks.
};

struct TapOffsets {
  Address input = 0, weight = 0;
};

struct WindowAxis {
  Divisor outputs, taps;
  Index inputs = 0, stride = 0, dilation = 0, reach = 0, pad = 0;  // reach = (taps - 1) · dilation
  Index input_stride = 0, weight_stride = 0, output_stride = 0;
  TapOffsets
      carry{};  // What the offsets gain as this axis moves on and the inner ones start again.
};

// Rows are filters, columns are output pixels, and the terms are channels, once for each tap.
// The strides of `right` and `output` between columns are those between images.
struct ConvArguments : ProductArguments {
  WindowAxis axes[3];
  TapOffsets channel_carry;
};

// ---- Attention ----

constexpr int kTaskQueries = 128;
constexpr int kSplitKeyUnit = 64;  // A multiple of every kernel's block of keys.
constexpr int kWidestResidentHead = 128;
constexpr int kStreamedSlice = 256, kGatheredSlice = 64;  // The columns of the output in one task.

// A task's sums, and each thread's peak and total for up to two queries.
TW_INLINE constexpr Index attention_partial_bytes(Index width) {
  return 4 * (kTaskQueries * width + Index{4} * kThreads);
}

struct Heads : Matrix {
  Index batch_stride = 0, head_stride = 0;
};

enum class BiasType { kF32, kF16, kBf16, kBool };

// The rows of a key head are its queries, each once for every head of the group.
struct AttentionArguments {
  Pass pass;
  Divisor value_slices, row_blocks, kv_heads, group_heads;
  Index rows = 0, split_keys = 0;
  int width = 0, value_width = 0;
  float scale = 0;
  Visibility visibility;
  Heads q, k, v, bias, output, lse;  // The data of the bias and of the LSE may be null.
  BiasType bias_type = BiasType::kF32;
  bool output_in_chunks = false;
};

}  // namespace tw::gpu
