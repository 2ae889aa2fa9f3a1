// Moves operands from tensors into a thread's buffer, and results back.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/tile.h"

namespace tw::cpu::TW_ISA {

// A matrix in the thread's buffer. Steps are in words.
struct Words {
  float* data;
  Index row_step, column_step;
};

// Packs a [rows, terms] matrix whose columns run along the sum; `to` has a column for each word.
// A boolean becomes the score that it adds: 0 for true, and minus infinity for false.
template <class Format>
void pack(const Source& from, Index rows, Index terms, const Words& to);

// The same, into consecutive strips of `strip_words` words: row i becomes lane i.
template <class Format>
void pack_strips(const Source& from, Index rows, Index terms, float* to, Index strip_words);

// Zeroes the last vector's unused lanes. They reach no result, but could hold slow subnormals.
void clear_spare_lanes(float* strips, Index lanes, Index words, Index strip_words);

// Finishes sums whose rows are `step` words apart, and writes them. Reads whole vectors of them.
void unpack(const float* sums, Index step, Index rows, Index columns, const Result& result);

// The same for bytes, each of which is in the bits of a float.
void write_codes(const float* codes, Index step, Index rows, Index columns, const Destination& to);

// Calls body(first, count, stride) for each run of evenly spaced offsets.
template <class Body>
TW_INLINE void for_each_run(const Index* offsets, Index count, const Body& body) {
  for (Index first = 0; first < count;) {
    const Index stride = first + 1 < count ? offsets[first + 1] - offsets[first] : 0;
    Index end = first + 1;
    while (end < count && offsets[end] - offsets[end - 1] == stride) ++end;
    body(first, end - first, stride);
    first = end;
  }
}

// Lays a kernel's buffers over the thread's.
template <class Buffers>
TW_INLINE Buffers& buffers_in(std::byte* scratch) {
  static_assert(sizeof(Buffers) <= kScratchBytes && std::is_trivial_v<Buffers>);
  return *reinterpret_cast<Buffers*>(scratch);
}

}  // namespace tw::cpu::TW_ISA
