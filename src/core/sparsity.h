// 2:4 sparsity as its kernels see it. `Words` is one 32-bit word or a vector of them, and `Floats`
// likewise; each lane has a tile of 4×4, whose element (i, j) is bit 4 i + j of its mask.
//
// A packed matrix keeps two of each four columns. A position is four bits: the places of those two
// among the four, the lower in the low bits. That is what the sparse matrix instructions read.
#pragma once

#include "core/matrices.h"

namespace tw {

constexpr Index kWordTerms = 32;  // The columns whose positions fill a word.

enum class Pruning {
  kLargestGreedy,  // Takes a tile's values in descending order, at most two to a row or a column.
  kLargestAbsGreedy,
  kCausal1122,  // The same for each row in turn, with quotas of 1, 1, 2 and 2.
  kLargestInRows,
  kLargestAbsInRows,
  kGivenMask,
  kUnpack,  // Takes a packed matrix, and gives the dense one.
};

TW_INLINE constexpr bool limits_columns(Pruning how) {
  return how != Pruning::kLargestInRows && how != Pruning::kLargestAbsInRows;
}

struct Packed {
  Destination values{};     // [rows, 16 words]
  Destination positions{};  // [words, rows rounded up to four], so that a GPU reads chunks.

  TW_INLINE Packed from(Index row, Index word) const {
    return {values.from(row, word * kWordTerms / 2), positions.from(word, row)};
  }
};

// Any output's data may be null.
struct SparsifyCall {
  Index rows = 0, columns = 0;
  Destination input{}, mask{}, dense{};
  Packed packed[2];  // The matrix, and its transpose.
  Pruning how = Pruning::kLargestGreedy;
};

// The mask of a tile that has this many rows and columns left in the matrix.
TW_INLINE std::uint32_t tile_elements(Index rows, Index columns) {
  return ((1U << 4 * clamp(rows, 0, 4)) - 1) & ((1U << clamp(columns, 0, 4)) - 1) * 0x1111;
}

// The rows and columns of a tile in which two are kept.
template <class Words>
TW_INLINE Words full_lines(Words kept, bool with_columns) {
  const auto two_of = [&](unsigned step, std::uint32_t ones) {
    const Words a = kept, b = kept >> step, c = kept >> 2 * step, d = kept >> 3 * step;
    return ((a & b) | (c & d) | ((a | b) & (c | d))) & ones;
  };
  return two_of(1, 0x1111) * 15U | two_of(4, with_columns ? 15 : 0) * 0x1111U;
}

// Of equal values the first is kept, and NaN comes before all.
template <class Words, class Floats>
TW_INLINE Words choose(const Floats (&x)[16], Words exist, Pruning how) {
  const bool by_size = how == Pruning::kLargestAbsGreedy || how == Pruning::kLargestAbsInRows;
  Words ranks[16];  // Above zero, and in the order of the values.
  _Pragma("GCC unroll 16") for (int e = 0; e < 16; ++e) {
    const auto bits = __builtin_bit_cast(Words, x[e]);
    const Words size = bits & 0x7fffffffU, sign = bits & (by_size ? 0 : 0x80000000U);
    ranks[e] = size > 0x7f800000U ? ~Words{} : sign != 0U ? 0x80000000U - size : 0x80000000U + size;
  }
  const bool is_greedy = how == Pruning::kLargestGreedy || how == Pruning::kLargestAbsGreedy;
  // A hexadecimal digit for each pick, from the last to the first: one more than its row.
  std::uint32_t turns = how == Pruning::kCausal1122 ? 0x443321 : 0x44332211;
  Words kept = {};
  for (; turns != 0; turns >>= 4) {
    const std::uint32_t rows = is_greedy ? 0xffff : 15U << 4 * (turns % 16 - 1);
    const Words open = exist & rows & ~(kept | full_lines(kept, limits_columns(how)));
    Words best = {}, pick = {};
    _Pragma("GCC unroll 16") for (int e = 0; e < 16; ++e) {
      const Words rank = ranks[e] & -(open >> e & 1U);
      pick = rank > best ? Words{} + (1U << e) : pick;
      best = rank > best ? rank : best;
    }
    kept |= pick;
  }
  return kept;
}

template <class Words, class Floats>
struct PackedLine {
  Floats values[2];
  Words position;
};

// A tile's row, or its column if `down`. Its dropped values must be zero already, and one of them
// fills each place that nothing kept takes.
template <class Words, class Floats>
TW_INLINE PackedLine<Words, Floats> pack_line(const Floats (&x)[16], Words kept, int line,
                                              bool down) {
  const auto place = [&](int i) { return down ? 4 * i + line : 4 * line + i; };
  const auto is_kept = [&](int i) { return kept >> place(i) & 1U; };
  const auto at = [&](int i) { return x[place(i)]; };
  const Words high = is_kept(3) != 0U ? Words{} + 3U : is_kept(2) + 1U;
  const Words low = (is_kept(2) & is_kept(3)) != 0U ? Words{} + 2U : is_kept(1) & high >> 1;
  return {{low == 0U   ? at(0)
           : low == 1U ? at(1)
                       : at(2),
           high == 1U   ? at(1)
           : high == 2U ? at(2)
                        : at(3)},
          low | high << 2};
}

// The value at this place among four.
template <class Words, class Value>
TW_INLINE Value unpacked(Value first, Value second, Words position, std::uint32_t place) {
  return (position & 3U) == place ? first : (position >> 2 & 3U) == place ? second : Value{};
}

}  // namespace tw
