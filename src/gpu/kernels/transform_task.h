// The passes before and after the batched product of Winograd's method or of the FFT's.
#pragma once

#include "gpu/kernels/boxes.h"

namespace tw::gpu {

// `Method` provides forward(arguments) and inverse(arguments), which transform the tile in LDS and
// end with a barrier; scale(arguments), for the results; and kComplex.
//
// A matrix has two columns for each pair. So the taps' has two rows for each pair of outputs: those
// of two filters, or those of the real matrix that multiplies by a complex tap's conjugate. The
// latter come from one box.
template <class Method>
TW_INLINE Box matrix_box(const TileArguments& a, const BoxLayout& layout, Index group, Index row,
                         Index column, bool wanted) {
  const TiledNest& nest = a.nest;
  const Side side = layout.side;
  bool exists = wanted && row < a.rows && column < a.columns && group < nest.groups.size;
  Place place;
  place.at.advance(nest.groups.step, group);
  if (side != Side::taps) place.take_tile(nest, row);
  if (side != Side::outputs) place.take_term(nest, column);
  if (side != Side::inputs) {
    place.take_filter(nest, side == Side::outputs ? column : Method::kComplex ? row : row >> 1);
  }
  if (!Method::kComplex && side == Side::taps) exists &= place.take_filter_half(nest, row & 1);
  const bool has_second = Method::kComplex ? side != Side::taps : place.has_second(nest, side);
  return {nest, layout, side, place, exists, has_second};
}

template <class Method, bool Inverse>
class TransformTask {
 public:
  TW_INLINE explicit TransformTask(const TransformArguments& a) : a_(a), seat_(a.seating) {
    group_ = a.pass.first_tile + a.pass.first_task + workgroup_index();
    column_ = next_digit(group_, a.column_blocks) << a.seating.column_bits;
    row_ = next_digit(group_, a.row_blocks) << a.seating.row_bits;
  }

  TW_INLINE void run() const {
    if constexpr (Inverse) {
      load_spectrum();
      barrier();
      Method::inverse(a_);
      box().write(a_, seat_, Method::scale(a_));
    } else {
      box().read(a_, seat_);
      barrier();
      Method::forward(a_);
      store_spectrum();
    }
  }

 private:
  TW_INLINE bool has_two_rows() const { return Method::kComplex && a_.box.side == Side::taps; }
  TW_INLINE bool in_chunk(int row, int column) const {
    return row_ + row < a_.chunk_rows && column_ + column < a_.chunk_columns;
  }

  TW_INLINE Box box() const {
    return matrix_box<Method>(a_, a_.box, a_.first_group + group_, a_.first_row + row_ + seat_.row,
                              a_.first_column + column_ + seat_.column,
                              in_chunk(seat_.row, seat_.column));
  }

  // Calls visit(place in the tile, address) for this thread's points. Its neighbours have the
  // neighbouring columns.
  TW_INLINE void for_each_point(const auto& visit) const {
    const Seating& s = a_.seating;
    const int column = thread_bits(0, s.column_bits), row = thread_bits(s.column_bits, s.row_bits);
    if (!in_chunk(row, column)) return;
    Address at = a_.spectrum.data + group_ * a_.group_stride +
                 (row_ + row) * (has_two_rows() ? 2 : 1) * a_.spectrum.row_stride +
                 (column_ + column) * a_.spectrum.column_stride +
                 (thread_index() >> s.lane_bits()) * a_.point_stride;
    const Index step = seat_.workers * a_.point_stride;
    const int end = a_.points << s.lane_bits();
    _Pragma("unroll 4") for (int i = static_cast<int>(thread_index()); i < end; i += kThreads) {
      visit(i, at);
      at += step;
    }
  }

  TW_INLINE void store_spectrum() const {
    with_type(Method::kComplex ? DType::kF32 : a_.spectrum_dtype, [&]<class T>(T) {
      for_each_point([&](int i, Address to) {
        const Pair value = read_tile(i);
        if constexpr (kBytes<T> == 2) {
          const float values[] = {value.x, value.y};
          store_global(to, T::narrow(values));
        } else {
          store_global(to, value);
          if (has_two_rows()) store_global(to + a_.spectrum.row_stride, Pair{-value.y, value.x});
        }
      });
    });
  }

  // The transpose of store_spectrum. Lanes beyond the chunk hold zeros.
  TW_INLINE void load_spectrum() const {
    const Seating& s = a_.seating;
    if (!in_chunk(thread_bits(s.column_bits, s.row_bits), thread_bits(0, s.column_bits))) {
      const int end = a_.points << s.lane_bits();
      for (int i = static_cast<int>(thread_index()); i < end; i += kThreads) write_tile(i, 0);
    }
    for_each_point([&](int i, Address from) {
      Pair value = load_global<Pair>(from);
      if constexpr (Method::kComplex) {
        const auto below =
            load_global<Pair>(or_zeros(has_two_rows(), from + a_.spectrum.row_stride));
        value += Pair{below.y, -below.x};
      }
      write_tile(i, value);
    });
  }

  const TransformArguments& a_;
  BoxSeat seat_;
  Index group_, row_, column_;  // The task's first, within the chunk.
};

// Declares tw_<op>_forward and tw_<op>_inverse.
#define TW_TRANSFORM_KERNELS(op, Method)                                         \
  TW_KERNEL(tw_##op##_forward, TransformArguments, TransformTask<Method, false>) \
  TW_KERNEL(tw_##op##_inverse, TransformArguments, TransformTask<Method, true>)

}  // namespace tw::gpu
