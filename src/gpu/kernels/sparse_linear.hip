// Products whose left operand is 2:4. Where there are no sparse instructions for it, it is expanded
// on its way from registers to LDS.
#include "gpu/kernels/product.h"
#include "gpu/kernels/sparse_tiles.h"

namespace tw::gpu {

struct SparseOperands {
  using Arguments = SparseArguments;

  TW_INLINE static MatrixSource right(const Arguments& a, const ProductTile& tile, Index term) {
    return {tile.right + tile.column * a.right.row_stride + term * a.right.column_stride,
            a.right.row_stride, a.right.column_stride, tile.columns, a.terms - term};
  }

  // Its terms are the kept ones, padding included.
  TW_INLINE static PackedSource left(const Arguments& a, const ProductTile& tile, Index term) {
    return {{tile.left + tile.row * a.left.row_stride + term / 2 * a.left.column_stride,
             a.left.row_stride, a.left.column_stride, tile.rows,
             (round_up(a.terms, kWordTerms) - term) / 2},
            a.positions + 4 * tile.row + term / kWordTerms * a.word_stride,
            a.word_stride};
  }

  TW_INLINE static ResultOffsets result_offsets(const Arguments& a, Index column) {
    return {0, column * a.output.column_stride};
  }
};

struct StayingPacked : SparseOperands {
  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    constexpr int kTerms = 2 * kStepTerms<T>;
    PackedSource packed = left(a, tile, first_step * kTerms);
    MatrixSource dense = right(a, tile, first_step * kTerms);
    run(packed, dense, [&] {
      packed.advance(kTerms / 2);
      if (packed.terms_left > 0) packed.positions += kTerms / kWordTerms * packed.word_stride;
      dense.advance(kTerms);
    });
  }
};

// Seen as dense, so that a piece is half a chunk of values and at most a byte of positions.
struct ExpandedSource : PackedSource {
  struct Row {
    Address start;
    int positions;
  };
  int term_in_word;

  TW_INLINE Row row(int i) const { return {data + i * row_stride, 4 * i}; }
  TW_INLINE void seek(Row& row, int term) const {
    row.start += term / 2 * term_stride;
    row.positions += term / 8;
  }
  TW_INLINE static bool has(const Row& /*row*/) { return true; }
  TW_INLINE bool whole(int /*count*/) const { return terms_left > 0; }
  TW_INLINE static bool exists(const Row& /*row*/, int /*term*/, int /*i*/) { return false; }

  TW_INLINE void advance(int count) {
    MatrixSource::advance(count / 2);
    term_in_word = (term_in_word + count) % kWordTerms;
    if (term_in_word == 0) positions += word_stride;
  }
};

template <class T, bool Aligned>
struct Expansion {
  using Kept = Vector<typename T::Bits, kPerChunk<T> / 2>;
  struct Loaded {
    Kept values;
    Word positions;
  };

  TW_INLINE static void load(Loaded (&to)[1], const Address (&from)[1],
                             const ExpandedSource& source, const ExpandedSource::Row& row,
                             int /*term*/) {
    const bool exists = source.terms_left > 0;
    to[0].positions = load_global<std::uint8_t>(
        or_zeros(exists, source.positions + source.term_in_word / 8 + row.positions));
    if constexpr (Aligned) {
      to[0].values = load_global<Kept>(from[0]);
    } else {
      TW_UNROLL for (int i = 0; i < kPerChunk<T> / 2; ++i) {
        to[0].values[i] = load_global<typename T::Bits>(from[0] + (exists ? i * kBytes<T> : 0));
      }
    }
  }

  TW_INLINE static Chunk decode(const Loaded (&loaded)[1], int /*i*/, int term) {
    const auto kept = as<Vector<Word, 2>>(loaded[0].values);
    const Word positions = loaded[0].positions;
    if constexpr (kBytes<T> == 4) {
      const auto at = [&](Word place) {
        return unpacked(kept[0], kept[1], positions >> (term & 4), place);
      };
      return {at(0), at(1), at(2), at(3)};
    } else {
      const auto four = [](std::uint64_t two, Word position) {
        return (two & 0xffff) << (position & 3) * 16 | two >> 16 << (position & 12) * 4;
      };
      return as<Chunk>(
          Vector<std::uint64_t, 2>{four(kept[0], positions), four(kept[1], positions >> 4)});
    }
  }
};

template <bool Aligned>
struct Expanding : SparseOperands {
  template <class T>
  TW_INLINE static void read(const Arguments& a, const ProductTile& tile, Index first_step,
                             const auto& run) {
    const Index term = first_step * kStepTerms<T>;
    ExpandedSource packed{left(a, tile, term), static_cast<int>(term % kWordTerms)};
    MatrixSource dense = right(a, tile, term);
    const auto advance = [&] {
      packed.advance(kStepTerms<T>);
      dense.advance(kStepTerms<T>);
    };
    run(packed, dense, advance, Expansion<T, Aligned>{});
  }
};

#define TW_IN_CHUNKS(op, type, T, Operands)                                    \
  TW_PRODUCT_KERNEL(op, type, T, 128, 128, Operands, along_terms, along_terms) \
  TW_PRODUCT_KERNEL(op, type, T, 128, 128, Operands, along_terms, along_rows)
#define TW_GATHERED(type, T) \
  TW_PRODUCT_KERNEL(expanded_linear, type, T, 64, 64, Expanding<false>, along_terms, gather)

TW_FOR_EACH_TYPE(TW_GATHERED)
TW_IN_CHUNKS(expanded_linear, f32, F32, Expanding<true>)
#ifdef TW_SPARSE_MMA
TW_IN_CHUNKS(sparse_linear, f16, Sparse<F16>, StayingPacked)
TW_IN_CHUNKS(sparse_linear, bf16, Sparse<Bf16>, StayingPacked)
#else
TW_IN_CHUNKS(expanded_linear, f16, F16, Expanding<true>)
TW_IN_CHUNKS(expanded_linear, bf16, Bf16, Expanding<true>)
#endif

}  // namespace tw::gpu
