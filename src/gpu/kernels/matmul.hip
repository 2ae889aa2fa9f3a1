// Matrix products: both sources are plain matrices.
#include "gpu/kernels/matmul_fusions.h"
#include "gpu/kernels/product.h"
#include "gpu/kernels/scalars.h"

// A chunk of ones in each of fp32, fp16 and bf16.
extern "C" {
TW_GLOBAL std::uint32_t tw_one_words[3][4]
    __attribute__((aligned(16))) = {{0x3f800000, 0x3f800000, 0x3f800000, 0x3f800000},
                                    {0x3c003c00, 0x3c003c00, 0x3c003c00, 0x3c003c00},
                                    {0x3f803f80, 0x3f803f80, 0x3f803f80, 0x3f803f80}};
}

namespace tw::gpu {

// If `paired` is one, the rows of two matrices alternate.
struct LeftSource : MatrixSource {
  int paired;
  Index second;

  TW_INLINE Row row(int i) const {
    return {data + (i >> paired) * row_stride + ((i & paired) != 0 ? second : 0)};
  }
};

struct MatmulOperands {
  using Arguments = MatmulArguments;

  TW_INLINE static bool is_ones(const Arguments& a, const ProductTile& tile) {
    return tile.row >= a.rows;
  }

  TW_INLINE static void adjust(const Arguments& a, ProductTile& tile, int most_rows) {
    if (a.column_sums.data != 0 && is_ones(a, tile) && tile.rows > -most_rows) tile.rows = 1;
  }

  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    const Index first_term = first_step * kStepTerms<T>;
    const auto source = [&](Address origin, const Matrix& matrix, Index row, int rows) {
      return MatrixSource{origin + row * matrix.row_stride + first_term * matrix.column_stride,
                          matrix.row_stride, matrix.column_stride, rows, a.terms - first_term};
    };
    const int paired = a.gate == GateStep::kApply ? 1 : 0;
    LeftSource left{source(tile.left, a.left, tile.row >> paired, tile.rows), paired,
                    a.second_left};
    if (is_ones(a, tile)) {
      const auto* ones = tw_one_words[kBytes<T> == 4 ? 0 : __is_same(T, F16) ? 1 : 2];
      left = {source(reinterpret_cast<Address>(ones), {}, 0, kPerChunk<T>), 0, 0};
    }
    MatrixSource right = source(tile.right, a.right, tile.column, tile.columns);
    run(left, right, [&] {
      left.advance(kStepTerms<T>);
      right.advance(kStepTerms<T>);
    });
  }

  template <class T, int Count>
  TW_INLINE static bool finish(const Arguments& a, const ProductTile& tile, float (&sums)[Count],
                               int row, Index column) {
    if (a.gate == GateStep::kApply) {
      GatedRun<T, Count / 2>(a, (tile.row + row) >> 1, (tile.rows - row) >> 1, column).apply(sums);
    } else if (a.gate == GateStep::kDifferentiate) {
      GatedRun<T, Count>(a, tile.row + row, tile.rows - row, column).differentiate(sums);
    } else if (is_ones(a, tile)) {
      store_element<T>(a.column_sums.data + column * a.column_sums.column_stride, sums[0]);
    } else {
      return false;
    }
    return true;
  }

  TW_INLINE static ResultOffsets result_offsets(const Arguments& a, Index column) {
    return {column * a.addend.column_stride, column * a.output.column_stride};
  }
};

#define TW_MATMUL_TILE(...)                                                        \
  TW_PRODUCT_KERNEL(matmul, __VA_ARGS__, MatmulOperands, along_terms, along_terms) \
  TW_PRODUCT_KERNEL(matmul, __VA_ARGS__, MatmulOperands, along_terms, along_rows)  \
  TW_PRODUCT_KERNEL(matmul, __VA_ARGS__, MatmulOperands, along_rows, along_terms)  \
  TW_PRODUCT_KERNEL(matmul, __VA_ARGS__, MatmulOperands, along_rows, along_rows)   \
  TW_PRODUCT_KERNEL(matmul, __VA_ARGS__, MatmulOperands, gather, gather)
#define TW_SQUARE_TILES(type, T) TW_MATMUL_TILE(type, T, 128, 128) TW_MATMUL_TILE(type, T, 64, 64)
TW_FOR_EACH_TYPE(TW_SQUARE_TILES)
TW_FOR_TF32(TW_SQUARE_TILES)

}  // namespace tw::gpu
