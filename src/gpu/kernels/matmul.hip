// Matrix products: both sources are plain matrices.
#include "gpu/kernels/product.h"

namespace tw::gpu {

struct MatmulOperands {
  using Arguments = ProductArguments;

  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    const Index first_term = first_step * kStepTerms<T>;
    const auto source = [&](Address origin, const Matrix& matrix, Index row, int rows) {
      return MatrixSource{origin + row * matrix.row_stride + first_term * matrix.column_stride,
                          matrix.row_stride, matrix.column_stride, rows, a.terms - first_term};
    };
    MatrixSource left = source(tile.left, a.left, tile.row, tile.rows);
    MatrixSource right = source(tile.right, a.right, tile.column, tile.columns);
    run(left, right, [&] {
      left.advance(kStepTerms<T>);
      right.advance(kStepTerms<T>);
    });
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
