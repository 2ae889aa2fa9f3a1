// The micro-kernel of every CPU matrix product: a block of sums that lives in registers.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

constexpr Index kTileColumns = Index{kTileVectors} * kLanes;

// Packed operands are made of 32-bit words. A format says how many terms of the sum a word holds.
struct Floats {
  static constexpr Index kTerms = 1;
  static constexpr DType kDType = DType::kF32;
  TW_INLINE static Vec multiply_add(Vec sum, Vec a, Vec b) { return sum + a * b; }
  TW_INLINE static Vec words(const Vec* terms) { return terms[0]; }
};

#ifdef TW_BF16_DOT
struct Bf16Pairs {
  static constexpr Index kTerms = 2;
  static constexpr DType kDType = DType::kBf16;
  TW_INLINE static Vec multiply_add(Vec sum, Vec a, Vec b) { return dot_bf16(sum, a, b); }
  TW_INLINE static Vec words(const Vec* terms) {
    return as_floats(round_to_bf16(terms[0]) | round_to_bf16(terms[1]) << 16);
  }
};
using Bf16Format = Bf16Pairs;
#else
using Bf16Format = Floats;
#endif

template <class Format>
TW_INLINE constexpr Index words_for(Index terms) {
  return ceil_div(terms, Format::kTerms);
}

// Calls body(format) with the format in which this type multiplies fastest.
template <class Body>
TW_INLINE void with_format(DType dtype, const Body& body) {
  if (Bf16Format::kTerms > 1 && dtype == DType::kBf16) return body(Bf16Format{});
  body(Floats{});
}

template <class Format, int Rows, int Vectors>
class Tile {
 public:
  // sum(i, j) += a(i, k) · b(k, j) for each k in [begin, end), lane by lane. Both return vectors;
  // in an ordinary product, `a` repeats one word across the lanes.
  template <class A, class B>
  TW_INLINE void accumulate(Index begin, Index end, const A& a, const B& b) {
#pragma GCC unroll 4
    for (Index k = begin; k < end; ++k) {
      Vec right[Vectors];
      unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA { right[j] = b(k, j); });
      unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
        const Vec left = a(i, k);
        unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA {
          sums_[i][j] = Format::multiply_add(sums_[i][j], left, right[j]);
        });
      });
    }
  }

  // The same, and meanwhile brings these lines into the L2 cache.
  template <class A, class B>
  TW_INLINE void accumulate(Index begin, Index end, const A& a, const B& b, Lines lines) {
    for (; lines.runs > 0; begin += Lines::kTermsApart) {
      lines.fetch_one();
      accumulate(
          0, Lines::kTermsApart, [&](Index i, Index k) TW_INLINE_LAMBDA { return a(i, begin + k); },
          [&](Index k, Index j) TW_INLINE_LAMBDA { return b(begin + k, j); });
    }
    accumulate(begin, end, a, b);
  }

  // Calls visit(i, j, sum).
  template <class Visit>
  TW_INLINE void for_each(const Visit& visit) const {
    unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
      unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA { visit(i, j, sums_[i][j]); });
    });
  }

  // Writes the sums to rows `step` words apart, or adds them to what is there.
  TW_INLINE void save(float* to, Index step, bool add, Index vector_step = kLanes) const {
    if (add) {
      for_each([&](Index i, Index j, Vec sum) TW_INLINE_LAMBDA {
        store(to + i * step + j * vector_step, load(to + i * step + j * vector_step) + sum);
      });
    } else {
      for_each([&](Index i, Index j, Vec sum)
                   TW_INLINE_LAMBDA { store(to + i * step + j * vector_step, sum); });
    }
  }

 private:
  Vec sums_[Rows][Vectors] = {};
};

// The usual right-hand operand: a strip, which holds kTileColumns words for each k.
struct Strip {
  const float* words;
  Index step = kTileColumns;
  TW_INLINE Vec operator()(Index k, Index j) const { return load(words + k * step + j * kLanes); }
};

// Calls body(first row, rows as a constant) over `count` rows. A short tile has too few sums to
// hide the multiply's latency, so the last two tiles share their rows evenly.
template <class Body>
TW_INLINE void for_each_row_tile(Index count, const Body& body) {
  for (Index first = 0; first < count;) {
    const Index left = count - first;
    const Index rows = left >= Index{2} * kTileRows ? kTileRows
                       : left > kTileRows           ? ceil_div(left, 2)
                                                    : left;
    with_constant<kTileRows>(rows, [&](auto constant) TW_INLINE_LAMBDA { body(first, constant); });
    first += rows;
  }
}

// Calls body(vectors as a constant) for a strip with this many columns left.
template <class Body>
TW_INLINE void with_strip_vectors(Index columns, const Body& body) {
  with_constant<kTileVectors>(ceil_div(columns, kLanes), body);
}

}  // namespace tw::cpu::TW_ISA
