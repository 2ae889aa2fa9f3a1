// An operand of a matrix product, with the sum running along its rows. It may have scales.
#pragma once

#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {

struct Factor {
  Source matrix;
  const Scales* scales;  // Null if the product is not a scaled one.

  TW_INLINE static Factor left(const MatmulTask& task) { return {task.a, task.a_scales}; }
  TW_INLINE static Factor right(const MatmulTask& task) {
    return {task.b.transposed(), task.b_scales};
  }

  // The type to choose a Format by.
  TW_INLINE DType dtype() const { return scales ? DType::kF32 : matrix.dtype; }
  // The matrix's columns that hold this many terms.
  TW_INLINE Index stored(Index terms) const { return terms >> packing_bits(matrix.dtype); }
  TW_INLINE Source from(Index row, Index term) const { return matrix.from(row, stored(term)); }
};

TW_INLINE Interval blocks_of(const Scales& scales, Interval terms) {
  return {terms.begin / scales.block_terms, ceil_div(terms.end, scales.block_terms)};
}

// The scales of some blocks of a row, each times `gain`.
void read_scales(const Scales& scales, Index block_row, Interval blocks, float gain, float* to);

// Converts and scales some rows and terms, into rows that are `step` words apart.
void widen_rows(const Factor& factor, Interval rows, Interval terms, float* to, Index step);
void widen_strips(const Factor& factor, Interval rows, Interval terms, float* to,
                  Index strip_words);

template <class Format>
TW_INLINE void pack(const Factor& factor, Interval rows, Interval terms, float* to, Index step) {
  if (factor.scales) return widen_rows(factor, rows, terms, to, step);
  pack<Format>(factor.from(rows.begin, terms.begin), rows.size(), terms.size(), {to, step, 1});
}

template <class Format>
TW_INLINE void pack_strips(const Factor& factor, Interval rows, Interval terms, float* to,
                           Index strip_words) {
  if (factor.scales) return widen_strips(factor, rows, terms, to, strip_words);
  pack_strips<Format>(factor.from(rows.begin, terms.begin), rows.size(), terms.size(), to,
                      strip_words);
}

}  // namespace tw::cpu::TW_ISA
