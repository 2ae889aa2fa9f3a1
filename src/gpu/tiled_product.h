// What the plans for the product kernels share: the choice of tiles, and how they are run.
#pragma once

#include <variant>
#include <vector>

#include "core/product.h"
#include "gpu/grid.h"

namespace tw::gpu {

inline Index step_terms(DType dtype) { return Index{kStepChunks} * kChunkBytes / size_of(dtype); }

// Whether an axis of this size and stride is whole chunks of elements that have `bytes` each, and
// the tensor's other strides keep them aligned.
inline bool runs_in_chunks(Index size, Index stride, Index bytes, auto... other_strides) {
  return stride == bytes && in_chunks(size * stride, other_strides...);
}

inline Matrix matrix(Index origin, Index row_stride, Index column_stride) {
  return {static_cast<Address>(origin), row_stride, column_stride};
}

Fetch fetch_for(const Matrix& operand, Index rows, Index terms, Index bytes);
std::string_view fetch_name(Fetch fetch);

// Fills in the order of one matrix's tiles, which are of this size, and returns their count.
Index cut_into_tiles(ProductArguments& a, Index rows, Index columns, Index extra_row_tiles = 0);

// A problem as the product kernels see it, before a tile is chosen. Each matrix's `data` is the
// offset from its buffer.
struct TiledProduct {
  std::string_view op;
  DType dtype = DType::kF32;
  std::variant<MatmulArguments, ConvArguments, WeightGradientArguments> arguments;
  Fetch left = Fetch::gather, right = Fetch::gather;
  int left_slot = 0, right_slot = 0, bias_slot = 0, addend_slot = 0, output_slot = 0;
  double operand_bytes = 0;              // Of both operands, counting each element once.
  Index narrow_columns = 0;              // Of the tile of 16 rows, if there is such a kernel.
  std::vector<BatchAxis> outer_batch{};  // The axes that the kernel has no room for.
  ProductGate gate{};                    // These two are for a matmul.
  StridedSlot column_sums{};

  // Keeps the largest axes for the kernel. One whose matrices share the right operand's cache lines
  // is interleaved.
  void set_batch(std::vector<BatchAxis> axes);
};

// `any` gathers, and runs in place of `fastest` on data that is not aligned.
std::vector<Configuration> tiled_plans(const TiledProduct& fastest, const TiledProduct& any,
                                       const Device& device, const Allowance& allowance);

}  // namespace tw::gpu
