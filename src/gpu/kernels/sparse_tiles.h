// The main loop's parts for a left operand that stays packed, as the sparse matrix instructions
// take it. A step has twice the usual terms, so the right operand's tile is twice as deep.
#pragma once

#include "core/sparsity.h"
#include "gpu/kernels/main_loop.h"

namespace tw::gpu {

template <class T>
struct Sparse : T {};

// A lane has a chunk of kept values, their positions, and the two chunks that they choose from.
template <class T>
struct Mma<Sparse<T>> : Mma<T> {
  using Dense = Mma<T>;
  struct Left {
    Chunk values;
    Word positions;
  };
  using Right = Vector<Word, 8>;

  TW_INLINE static Left left(const auto& read, int /*step*/) {
    return read(Dense::position(), Dense::group());
  }
  TW_INLINE static Right right(const auto& read, int /*step*/) {
    Right both;
    both.lo = read(Dense::position(), 2 * Dense::group());
    both.hi = read(Dense::position(), 2 * Dense::group() + 1);
    return both;
  }

  template <int Tiles>
  TW_INLINE static void multiply(Dense::Sums (&sums)[Tiles], const Left& a,
                                 const Right (&b)[Tiles]) {
    Dense::multiply_sparse(sums, a.values, a.positions, b);
  }
};

template <class T, int Rows>
struct PackedTile {
  using Values = SharedTile<LeftOrder<T, Rows>, Rows, kStepChunks, Fetch::along_terms>;
  static constexpr unsigned kChunks = Values::kChunks, kWords = kChunks / 2;
  static constexpr Fetch kFetch = Values::kFetch;

  TW_INLINE auto reader(unsigned first_slot, unsigned first_chunk) {
    return [=, this](unsigned slot, unsigned chunk) {
      const unsigned at = first_chunk + chunk, row = Values::Order::row(first_slot + slot);
      const auto* halves = reinterpret_cast<const std::uint16_t*>(positions[at / 2]);
      return typename Mma<Sparse<T>>::Left{values.reader(first_slot, first_chunk)(slot, chunk),
                                           load_shared(halves + 2 * row + at % 2)};
    };
  }

  Values values;
  Chunk positions[kWords][Rows / 4];
};

template <class T, int Rows, int Columns, Fetch RightFetch>
struct OperandTiles<Sparse<T>, Rows, Columns, Fetch::along_terms, RightFetch> {
  struct Deep : SharedTile<RightOrder, Columns, 2 * kStepChunks, RightFetch, 2> {
    TW_INLINE auto reader(unsigned first_slot, unsigned first_chunk) {
      return Deep::SharedTile::reader(first_slot, 2 * first_chunk);
    }
  };

  PackedTile<T, Rows> left;
  Deep right;
};

// The kept values, and where the step's positions start.
struct PackedSource : MatrixSource {
  Address positions;
  Index word_stride;
};

// A thread also loads a chunk of positions: one word of each of four rows. The first few store it.
template <class T, int Rows, class Codec>
class Stage<Sparse<T>, PackedTile<T, Rows>, PackedSource, Codec> {
  using Tile = PackedTile<T, Rows>;

 public:
  TW_INLINE Stage(const PackedSource& source, const Codec& /*plain*/)
      : values_(source), offset_(min(across(), (source.rows - 1) / 4) * kChunkBytes) {}

  // Past the last word the values are zeros, and any word's positions will do.
  TW_INLINE void fetch(const PackedSource& source) {
    const auto step =
        static_cast<Word>(source.terms_left > kWordTerms / 2 ? source.word_stride : 0);
    const Address from = source.positions + (Address{word()} * step + offset_);
    values_.fetch(source);
    positions_ = load_global<Chunk>(from);
  }

  TW_INLINE void commit(Tile& tile) const {
    values_.commit(tile.values);
    if (thread_index() < Tile::kWords * Rows / 4)
      store_shared(&tile.positions[word()][across()], positions_);
  }

 private:
  static_assert(Tile::kWords == 2);
  TW_INLINE static unsigned word() { return thread_index() / (Rows / 4) % Tile::kWords; }
  TW_INLINE static unsigned across() { return thread_index() % (Rows / 4); }

  Stage<T, typename Tile::Values, MatrixSource> values_;
  Address offset_;
  Chunk positions_;
};

}  // namespace tw::gpu
