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

  TW_INLINE static Index output_offset(const Arguments& a, Index column) {
    return column * a.output.column_stride;
  }
};

#define TW_MATMUL_KERNELS(type, T)                                              \
  TW_PRODUCT_KERNELS(matmul, MatmulOperands, type, T, along_terms, along_terms) \
  TW_PRODUCT_KERNELS(matmul, MatmulOperands, type, T, along_terms, along_rows)  \
  TW_PRODUCT_KERNELS(matmul, MatmulOperands, type, T, along_rows, along_terms)  \
  TW_PRODUCT_KERNELS(matmul, MatmulOperands, type, T, along_rows, along_rows)   \
  TW_PRODUCT_KERNELS(matmul, MatmulOperands, type, T, gather, gather)
TW_FOR_EACH_TYPE(TW_MATMUL_KERNELS)

}  // namespace tw::gpu
