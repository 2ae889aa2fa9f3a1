// Scaled products on FP8 matrix instructions. It is empty for a target that has none.
#include "gpu/kernels/scaled_product.h"

namespace tw::gpu {

#ifdef TW_FP8_IS_FNUZ
template <class T>
struct NativeFp8 {
  using Element = T;
  static constexpr int kSide = kScaledTile, kChunks = kStepChunks;
  static constexpr Fetch kFetch = Fetch::along_terms;

  struct Source : MatrixSource {
    TW_INLINE Source(const Matrix& matrix, const ScaledOperand& /*operand*/, Index first_row,
                     int count, Index first_term, Index terms)
        : MatrixSource{matrix.data + first_row * matrix.row_stride + first_term, matrix.row_stride,
                       1, count, terms - first_term} {}
    TW_INLINE void advance() { MatrixSource::advance(kScaledStepTerms); }
  };

  struct Codec : PlainCodec<T, kFetch> {
    const ScaledOperand& operand;

    TW_INLINE explicit Codec(const ScaledOperand& of) : operand(of) {}
    TW_INLINE Chunk decode(const Chunk (&loaded)[1], int /*i*/, int /*term*/) const {
      return TW_FP8_IS_FNUZ && operand.foreign ? as_fnuz(loaded[0]) : loaded[0];
    }

    // Each finite code keeps its bits, but for minus zero. FNUZ has no infinity, which becomes NaN.
    TW_INLINE Chunk as_fnuz(Chunk codes) const {
      constexpr Word kLows = 0x7f7f7f7f, kSigns = 0x80808080;
      const Word past_largest = operand.dtype == DType::kE4m3 ? 0x01010101 : 0x04040404;
      const Chunk magnitudes = codes & kLows, carried = magnitudes + past_largest;
      codes &= (magnitudes + kLows) | kLows;
      if (!any_lane(((carried[0] | carried[1] | carried[2] | carried[3]) & kSigns) != 0))
        return codes;
      const Chunk not_finite = carried & kSigns;
      return (codes | not_finite) & ~(not_finite - (not_finite >> 7));
    }
  };
};

// The left operand is E4M3, and the name has the right one's type.
TW_KERNEL(tw_fp8_matmul_e4m3_128, ScaledArguments, ScaledTask<NativeFp8<Fp8>>)
TW_KERNEL(tw_fp8_matmul_e5m2_128, ScaledArguments, ScaledTask<NativeFp8<Fp8ByE5m2>>)
#endif

}  // namespace tw::gpu
