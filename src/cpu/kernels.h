// The boundary between the solvers, which are built once, and the kernels, which are built once
// for each instruction set. A solver cuts a problem into tasks; a kernel runs one on one thread.
//
// Only plain structs and TW_INLINE functions may cross it. Strides here are in bytes.
#pragma once

#include <cstddef>

#include "core/dtype.h"
#include "core/gate.h"
#include "core/index.h"
#include "core/index_call.h"
#include "core/quantizer.h"
#include "core/sparsity.h"
#include "cpu/attention_task.h"
#include "cpu/cache_line.h"
#include "cpu/conv_task.h"

namespace tw::cpu {

constexpr Index kScratchBytes = Index{8} << 20;  // Each thread's fixed buffer.
constexpr int kTileRows = 6;
// For a result one vector wide, as in a grouped layer, where six sums would wait on one another.
constexpr int kNarrowTileRows = 9;

// A matrix product's task covers at most this block of the result. At this size, packing an
// operand from main memory costs about 1% of the multiplies that use it.
constexpr Index kBlockRows = Index{171} * kTileRows;
constexpr Index kBlockColumns = 1024;
// The right operand is packed this many columns at a time, which stay in the L2 cache.
constexpr Index kPanelColumns = 128;
constexpr Index kMaxDepthBlock = 512;  // Terms that are summed in registers before they are saved.
constexpr Index kPatchWords = kBlockRows * kMaxDepthBlock + 1024;

// The most filters that a panel can have of each of the nest's phases along the width.
TW_INLINE Index panel_filters(const Correlation& nest, Index tile_columns) {
  return kPanelColumns / nest.phases[2].size / tile_columns * tile_columns;
}

// A last step, which an output of FP8 needs.
struct Rescaling {
  float factor = 1;
  std::uint32_t peak = 0;  // It rises to the magnitude_bits() of what the factor multiplies.
};

// Where a block of sums goes: output = activation(sums + bias + addend).
struct Result {
  Destination output;
  Source bias{};    // With at least one stride zero. Its data may be null.
  Source addend{};  // Its data may be null, or the output's.
  Activation activation = Activation::kNone;
  Rescaling* rescaling = nullptr;

  TW_INLINE Result from(Index row, Index column) const {
    return {output.from(row, column), bias.from(row, column), addend.from(row, column), activation,
            rescaling};
  }
  TW_INLINE Result transposed() const {
    return {output.transposed(), bias.transposed(), addend.transposed(), activation, rescaling};
  }
};

// Those of some rows of a ScaledMatrix.
struct Scales {
  Source of_blocks;
  float of_tensor;
  Index first_row, block_rows, block_terms;

  TW_INLINE static Scales of(const ScaledMatrix& x, Index first_row) {
    return {x.scales.source(), x.tensor_scale ? read_unaligned<float>(x.tensor_scale) : 1,
            first_row, x.block_rows, x.block_columns};
  }
};

// Where a block of sums goes through the gate. The data of a bias, and of the pre-activations that
// a forward pass writes, may be null.
struct GatedResult {
  GateStep step;
  Destination output, biases[2], pre[2], gradients[2];

  TW_INLINE GatedResult from(Index row, Index column) const {
    const auto at = [&](const Destination& x) { return x.data ? x.from(row, column) : x; };
    return {step,
            at(output),
            {at(biases[0]), at(biases[1])},
            {at(pre[0]), at(pre[1])},
            {at(gradients[0]), at(gradients[1])}};
  }
};

struct GateTask {
  const float* sums[2];  // A backward pass has only the first. Whole vectors of them are read.
  Index step, rows, columns;
  GatedResult result;
};

struct MatmulTask {
  Index rows, columns, depth;
  Source a;  // [rows, depth]
  Source b;  // [depth, columns]
  Result result;
  const Scales *a_scales = nullptr, *b_scales = nullptr;  // A scaled product has both.
  // Only the `matmul` kernel takes these.
  const GatedResult* gated = nullptr;  // In place of `result`.
  Source second_b{};
  Destination row_sums{};  // One column, for the sum of each row of a.
};

// output = input · weightᵀ + bias, for a block of the output.
struct SparseTask {
  Index rows, columns, depth;
  Index strip_bytes;  // How much of the input the L1 cache is to hold.
  Source input;
  Packed weight;
  Result result;
};
constexpr Index kSparseRows = 512, kSparseColumns = 512, kSparseVectors = 8;

struct SparsifyTask {
  const SparsifyCall& call;
  Index row, column;  // Of a square of this side.
};
constexpr Index kSparsifySide = 128;

struct IndexEntry {
  Index table_row, picked_row;
};

struct IndexTask {
  const IndexCall& call;
  Interval rows;  // Picked ones in a gather, and the table's in a scatter.
  Interval lines, columns;
  // A scatter's, in the order of the table's rows and then of the picked ones.
  const IndexEntry* entries = nullptr;
  Index entry_count = 0;
  bool accumulates = false;
};
constexpr Index kIndexColumns = 8192;

struct QuantizeTask {
  const Quantizer& quantizer;
  Interval rows, columns;  // One tile.
};

// The magnitude_bits() that a QuantizeTask finds. It leaves them at the start of the scratch.
struct TilePeaks {
  std::uint32_t of_tile, of_cells[kQuantizeTile][kQuantizeTile];
};

constexpr Index kMaxDotRows = 4;
constexpr Index kLeastDotBlock = 16;  // Its blocks of terms are powers of two, and whole vectors.
constexpr Index kMaxStreamRows = 128;

template <class Task>
using Kernel = void (*)(const Task&, std::byte* scratch);

struct Kernels {
  const char* name;
  Index lanes, tile_columns;
  bool bf16_dot;  // Whether the packed kernels multiply bf16 without widening it.

  Kernel<MatmulTask> matmul;
  // These three read `b` where it lies, once.
  Kernel<MatmulTask> dot_columns;     // Up to kMaxDotRows rows; b's columns are contiguous.
  Kernel<MatmulTask> stream_columns;  // Up to kMaxStreamRows rows; b's columns are contiguous.
  Kernel<MatmulTask> stream_rows;     // Up to kTileRows rows; b's rows are contiguous.
  // Each family's kernels for the output, and for the weight gradient.
  Kernel<ConvTask> conv, conv_weights;
  Kernel<ConvTask> direct, direct_weights;
  Kernel<ConvTask> banded, banded_weights;
  Kernel<ConvTask> transformed, transformed_weights;
  Kernel<ConvTask> bias_gradient;
  Kernel<AttentionTask> attention;
  Kernel<AttentionTask> decode;  // Rows of k and v are contiguous, and at least a vector long.
  Kernel<AttentionGradientTask> attention_gradient;
  Kernel<BiasGradientTask> attention_bias_gradient;
  Kernel<RowSumTask> row_sum;
  Kernel<RowsTask<MergeCall>> merge, merge_gradient;
  Kernel<RowsTask<AppendCall>> append;
  Kernel<QuantizeTask> measure, quantize, dequantize;
  Kernel<GateTask> gate;
  Kernel<SparseTask> sparse_linear;
  Kernel<SparsifyTask> sparsify;
  Kernel<IndexTask> gather, scatter;  // These use only the first half of the scratch.

  TW_INLINE DType precision(DType dtype) const {
    return bf16_dot && dtype == DType::kBf16 ? DType::kBf16 : DType::kF32;
  }
};

}  // namespace tw::cpu
