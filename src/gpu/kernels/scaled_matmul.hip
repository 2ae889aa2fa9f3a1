// Scaled products by conversion: an operand is widened on its way from registers to LDS. Its type
// is a run-time argument.
#include "gpu/kernels/scaled_product.h"

namespace tw::gpu {

// Some rows of an operand, and of its scales. The codecs find the terms.
template <int StepTerms>
struct ScaledRows : MatrixSource {
  struct Row {
    Address start, scales;
  };
  const ScaledOperand& operand;
  Index first_row, first_term, all_terms, column_stride;

  TW_INLINE ScaledRows(const Matrix& matrix, const ScaledOperand& of, Index row, int count,
                       Index term, Index terms)
      : MatrixSource{matrix.data + row * matrix.row_stride, matrix.row_stride, 0, count,
                     terms - term},
        operand(of),
        first_row(row),
        first_term(term),
        all_terms(terms),
        column_stride(matrix.column_stride) {}

  TW_INLINE Row row(int i) const {
    return {MatrixSource::row(i).start,
            operand.scales.data +
                quotient(first_row + i, operand.block_rows) * operand.scales.row_stride};
  }
  TW_INLINE void advance() {
    terms_left -= StepTerms;
    first_term += StepTerms;
  }
};

// To fp16 or bf16, from aligned chunks. A piece has eight terms, so a chunk of narrow ones is read
// by two or four threads. That way one pattern of loads serves every type.
template <class T>
struct Widening {
  using Element = T;
  static constexpr int kSide = kScaledTile, kChunks = kScaledStepTerms / kPerChunk<T>;
  static constexpr Fetch kFetch = Fetch::along_terms;

  struct Source : ScaledRows<kScaledStepTerms> {
    using ScaledRows::ScaledRows;
    TW_INLINE Index bytes(Index terms) const { return (terms >> operand.chunk_bits) * kChunkBytes; }
    TW_INLINE void seek(Row& row, int term) const { row.start += bytes(term); }
    TW_INLINE Index offset() const { return bytes(first_term); }
    TW_INLINE bool exists(const Row& row, int term, int i) const {
      return MatrixSource::exists({row.start}, term, i);
    }
    TW_INLINE static bool has(const Row& /*row*/) { return true; }
  };

  struct Codec {
    struct Loaded {
      Chunk chunk;
      Word scale;
    };
    const ScaledOperand& operand;

    TW_INLINE void load(Loaded (&to)[1], const Address (&from)[1], const Source& source,
                        const Source::Row& row, int term) const {
      if (operand.folds) {
        const Index block = (source.first_term + term) >> operand.block_terms.shift;
        to[0].scale = load_scale(operand.scale_dtype,
                                 or_zeros(source.exists(row, term, 0),
                                          row.scales + block * operand.scales.column_stride));
      }
      to[0].chunk = load_global<Chunk>(from[0]);
    }

    struct Decoder {
      DType dtype, scale_dtype;
      bool folds;

      TW_INLINE Chunk decode(const Loaded (&loaded)[1], int /*i*/, int term) const {
        const Chunk chunk = loaded[0].chunk;
        if (is_float(dtype)) return chunk;
        const bool packed = dtype == DType::kE2m1;
        EightCodes codes = (term & (packed ? 16 : 8)) == 0 ? chunk.lo : chunk.hi;
        if (packed && (term & 8) != 0) codes[0] = codes[1];
        if (!folds) return widen_codes<T>(dtype, codes);
        return widen_codes<T>(dtype, codes, widen_scale(scale_dtype, loaded[0].scale));
      }
    };

    template <class Body>
    TW_INLINE void with_decoder(const Body& body) const {
      const DType dtype = operand.dtype, scale_dtype = operand.scale_dtype;
      if (is_float(dtype)) {
        body(Decoder{DType::kF16, scale_dtype, false});
      } else if (dtype == DType::kE4m3) {
        operand.folds ? body(Decoder{DType::kE4m3, scale_dtype, true})
                      : body(Decoder{DType::kE4m3, scale_dtype, false});
      } else if (dtype == DType::kE2m1) {
        body(Decoder{DType::kE2m1, scale_dtype, operand.folds});
      } else {
        body(Decoder{dtype, scale_dtype, operand.folds});
      }
    }
  };
};

// To fp32, an element at a time: any types, strides and blocks.
struct Gathering {
  using Element = F32;
  static constexpr int kSide = kGatheredTile, kChunks = kStepChunks, kEach = kPerChunk<F32>;
  static constexpr Fetch kFetch = Fetch::gather;

  struct Source : ScaledRows<kStepTerms<F32>> {
    using ScaledRows::ScaledRows;
    TW_INLINE static void seek(Row& /*row*/, int /*term*/) {}
    TW_INLINE static bool has(const Row& /*row*/) { return true; }
    TW_INLINE static bool whole(int /*count*/) { return true; }
    TW_INLINE static bool exists(const Row& /*row*/, int /*term*/, int /*i*/) { return true; }
    TW_INLINE bool rows_adjacent() const {
      return magnitude(row_stride) < magnitude(column_stride);
    }
  };

  struct Codec {
    struct Loaded {
      Word bits, scale;
    };
    const ScaledOperand& operand;

    TW_INLINE void load(Loaded (&to)[kEach], const Address (& /*from*/)[kEach],
                        const Source& source, const Source::Row& row, int term) const {
      const Index first = source.first_term + term;
      const auto exists = [&](int i) { return first + i < source.all_terms; };
      const auto load_all = [&]<class Bits>(Bits) {
        TW_UNROLL for (int i = 0; i < kEach; ++i) {
          const Index column = (first + i) >> packing_bits(operand.dtype);
          to[i].bits =
              load_global<Bits>(or_zeros(exists(i), row.start + column * source.column_stride));
        }
      };
      const Index bytes = size_of(operand.dtype);
      bytes == 1   ? load_all(std::uint8_t{})
      : bytes == 2 ? load_all(std::uint16_t{})
                   : load_all(Word{});
      if (operand.dtype == DType::kE2m1) {  // An odd sum ends in the middle of a byte.
        TW_UNROLL for (int i = 1; i < kEach; i += 2) to[i].bits = exists(i) ? to[i].bits : 0;
      }
      if (!operand.folds) return;
      Index block = first, place = take_digit(block, operand.block_terms);
      TW_UNROLL for (int i = 0; i < kEach; ++i) {
        to[i].scale =
            load_scale(operand.scale_dtype,
                       or_zeros(exists(i), row.scales + block * operand.scales.column_stride));
        if (++place < operand.block_terms.value) continue;
        place = 0;
        ++block;
      }
    }

    TW_INLINE Chunk decode(const Loaded (&loaded)[kEach], int /*i*/, int /*term*/) const {
      const DType dtype = operand.dtype;
      float values[kEach];
      if (is_float(dtype)) {
        with_type(dtype, [&]<class T>(T) {
          TW_UNROLL for (int i = 0; i < kEach; ++i) values[i] = T::widen(loaded[i].bits, 0);
        });
      } else {
        TW_UNROLL for (int i = 0; i < kEach; ++i) {
          values[i] = format_of(dtype).widen<float>(code_in_byte(dtype, loaded[i].bits, i));
        }
      }
      if (operand.folds) {
        TW_UNROLL for (int i = 0; i < kEach; ++i) {
          values[i] *= widen_scale(operand.scale_dtype, loaded[i].scale);
        }
      }
      return make_chunk<F32>(values);
    }
  };
};

TW_KERNEL(tw_scaled_matmul_f16_128, ScaledArguments, ScaledTask<Widening<F16>>)
TW_KERNEL(tw_scaled_matmul_bf16_128, ScaledArguments, ScaledTask<Widening<Bf16>>)
TW_KERNEL(tw_scaled_matmul_f32_64, ScaledArguments, ScaledTask<Gathering>)

}  // namespace tw::gpu
