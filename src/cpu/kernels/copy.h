// Copies between two matrices of any strides, in vectors wherever both have a contiguous axis.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

// A view has get, get_across and get_down, or the matching setters. "Across" moves along a row and
// "down" along a column; each may be used only if runs_across() or runs_down() says so.

// A tensor's elements, seen as floats.
template <DType T, class Byte>
struct Elements {
  StridedMatrix<Byte> matrix;

  TW_INLINE bool runs_across() const { return matrix.column_stride == size_of(T); }
  TW_INLINE bool runs_down() const { return matrix.row_stride == size_of(T); }
  TW_INLINE float get(Index i, Index j) const { return load_element<T>(matrix.at(i, j)); }
  TW_INLINE Vec get_across(Index i, Index j) const { return load_elements<T>(across(i, j)); }
  TW_INLINE Vec get_down(Index i, Index j) const { return load_elements<T>(down(i, j)); }
  TW_INLINE void set(Index i, Index j, float x) const { store_element<T>(matrix.at(i, j), x); }
  TW_INLINE void set_across(Index i, Index j, Vec x) const { store_elements<T>(across(i, j), x); }
  TW_INLINE void set_down(Index i, Index j, Vec x) const { store_elements<T>(down(i, j), x); }

  TW_INLINE Byte* across(Index i, Index j) const {
    return matrix.data + i * matrix.row_stride + j * size_of(T);
  }
  TW_INLINE Byte* down(Index i, Index j) const {
    return matrix.data + i * size_of(T) + j * matrix.column_stride;
  }
};

// Calls body(start) for vectors that cover [0, count). The last overlaps the one before, which a
// copy can afford, so there is no scalar tail. Needs count ≥ kLanes.
template <class Body>
TW_INLINE void for_each_vector(Index count, const Body& body) {
  for (Index start = 0; start < count - kLanes; start += kLanes) body(start);
  body(count - kLanes);
}

// Copies square blocks, transposing each in registers. Line i runs along j in the source. The side
// that is a tensor goes in memory order, or lines a power of two apart would evict one another.
template <bool InSourceOrder, class Get, class Set>
TW_INLINE void copy_transposing(Index lines, Index length, const Get& get, const Set& set) {
  for (Index outer = 0; outer < (InSourceOrder ? lines : length); outer += kLanes) {
    for (Index inner = 0; inner < (InSourceOrder ? length : lines); inner += kLanes) {
      const Index i = min(InSourceOrder ? outer : inner, lines - kLanes);
      const Index j = min(InSourceOrder ? inner : outer, length - kLanes);
      Vec block[kLanes];
      unroll<kLanes>([&](auto n) TW_INLINE_LAMBDA { block[n] = get(i + n, j); });
      transpose(block);
      unroll<kLanes>([&](auto n) TW_INLINE_LAMBDA { set(i, j + n, block[n]); });
    }
  }
}

// Single elements go in the tensor's order too, unless that makes the inner loop short.
template <class From, class To>
TW_INLINE bool goes_down(const From& from, const To& to, Index rows, Index columns) {
  constexpr Index kShort = 7;
  const auto by_strides = [](const auto& matrix) {
    return max(matrix.row_stride, -matrix.row_stride) <
           max(matrix.column_stride, -matrix.column_stride);
  };
  if (min(rows, columns) < kShort) return rows > columns;
  if constexpr (requires { from.matrix; }) {
    return by_strides(from.matrix);
  } else {
    return by_strides(to.matrix);
  }
}

// Calls body(line, place) in bands of places, few enough for the buffer's side to stay in the
// cache.
template <class Body>
TW_INLINE void for_each_element(Index lines, Index length, const Body& body) {
  constexpr Index kBand = 64;
  for (Index first = 0; first < length; first += kBand) {
    const Index end = min(first + kBand, length);
    for (Index line = 0; line < lines; ++line) {
#pragma GCC unroll 4
      for (Index place = first; place < end; ++place) body(line, place);
    }
  }
}

template <class From, class To>
TW_INLINE void copy(const From from, const To to, Index rows, Index columns) {
  constexpr bool kFromTensor = requires { from.matrix; };
  const bool wide = columns >= kLanes, tall = rows >= kLanes;
  if (wide && from.runs_across() && to.runs_across()) {
    for (Index i = 0; i < rows; ++i) {
      for_each_vector(columns, [&](Index j) { to.set_across(i, j, from.get_across(i, j)); });
    }
  } else if (tall && from.runs_down() && to.runs_down()) {
    for (Index j = 0; j < columns; ++j) {
      for_each_vector(rows, [&](Index i) { to.set_down(i, j, from.get_down(i, j)); });
    }
  } else if (wide && tall && from.runs_across() && to.runs_down()) {
    copy_transposing<kFromTensor>(
        rows, columns, [&](Index i, Index j) TW_INLINE_LAMBDA { return from.get_across(i, j); },
        [&](Index i, Index j, Vec x) TW_INLINE_LAMBDA { to.set_down(i, j, x); });
  } else if (wide && tall && from.runs_down() && to.runs_across()) {
    copy_transposing<kFromTensor>(
        columns, rows, [&](Index j, Index i) TW_INLINE_LAMBDA { return from.get_down(i, j); },
        [&](Index j, Index i, Vec x) TW_INLINE_LAMBDA { to.set_across(i, j, x); });
  } else if (goes_down(from, to, rows, columns)) {
    for_each_element(columns, rows,
                     [&](Index j, Index i) TW_INLINE_LAMBDA { to.set(i, j, from.get(i, j)); });
  } else {
    for_each_element(rows, columns,
                     [&](Index i, Index j) TW_INLINE_LAMBDA { to.set(i, j, from.get(i, j)); });
  }
}

}  // namespace tw::cpu::TW_ISA
