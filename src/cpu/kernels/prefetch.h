// Fetches the next block's operands from main memory while this block multiplies. Packing reads
// short runs from many pages, which the hardware prefetcher does not follow.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

// A prefetch never faults, so it may run past the tensor. A pointer may not, hence the integer.
template <int Locality = 3>
TW_INLINE void prefetch(const void* near, Index distance) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(near) + distance;
  __builtin_prefetch(reinterpret_cast<void*>(address), 0, Locality);  // NOLINT(*-no-int-to-ptr)
}

// Trivial, so that it can live in a thread's buffer: clear() it before use.
class PrefetchQueue {
 public:
  void clear() { count_ = next_ = lines_ = per_step_ = run_ = offset_ = 0; }

  template <class Byte>
  void add(StridedMatrix<Byte> matrix, Index rows, Index columns) {
    if (columns == 1 ||
        (rows > 1 && matrix.row_stride > 0 && matrix.row_stride < matrix.column_stride)) {
      add_runs(matrix.data, columns, matrix.column_stride, rows, matrix.row_stride);
    } else {
      add_runs(matrix.data, rows, matrix.row_stride, columns, matrix.column_stride);
    }
  }

  // Spreads what was added over this many calls of step(). A longer burst would stall the multiply.
  void pace(Index steps) { per_step_ = min(ceil_div(lines_, max(steps, 1)), kLongestBurst); }

  TW_INLINE void step() {
    for (Index left = per_step_; left > 0 && next_ < count_; --left) {
      const Runs& runs = queue_[next_];
      prefetch<2>(runs.start, run_ * runs.stride + min(offset_, runs.last_byte));
      const bool run_ends = offset_ >= runs.last_byte;
      offset_ = run_ends ? 0 : offset_ + kLineBytes;
      if (run_ends && ++run_ == runs.count) {
        run_ = 0;
        ++next_;
      }
    }
  }

 private:
  static constexpr Index kCapacity = 512, kLongestBurst = 32;

  struct Runs {
    const std::byte* start;
    Index count, stride, last_byte;
  };

  void add_runs(const std::byte* start, Index count, Index stride, Index length, Index step) {
    if (count_ == kCapacity || count <= 0 || length <= 0) return;
    if (length > 1 && (step <= 0 || step > kLineBytes)) return;
    Runs runs{start, count, stride, (length - 1) * step};
    if (stride >= 0 && stride <= runs.last_byte + kLineBytes) {
      runs = {start, 1, 0, (count - 1) * stride + runs.last_byte};
    }
    lines_ += runs.count * (ceil_div(runs.last_byte, kLineBytes) + 1);
    queue_[count_++] = runs;
  }

  Runs queue_[kCapacity];
  Index count_, next_, lines_, per_step_;
  Index run_, offset_;  // Within queue_[next_].
};

}  // namespace tw::cpu::TW_ISA
