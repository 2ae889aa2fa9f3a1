// Fetches the next block's operands from main memory while this block multiplies. Packing reads
// short runs from many pages, which the hardware prefetcher does not follow.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace tw::cpu::TW_ISA {

// A prefetch never faults, so it may run past the tensor. A pointer may not, hence the integer.
template <int Locality>
TW_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<void*>(address), 0, Locality);  // NOLINT(*-no-int-to-ptr)
}

TW_INLINE void prefetch(const void* near, Index distance) {
  prefetch<3>(reinterpret_cast<std::uintptr_t>(near) + distance);
}

// Runs of cache lines for one tile to fetch, one line at a time between its multiplies. Fetched all
// at once, they would fill the processor's miss buffers and stall it.
struct Lines {
  static constexpr Index kTermsApart = 8;
  std::uintptr_t first;
  Index length, runs, stride;
  Index done;  // Of the first run.

  TW_INLINE void fetch_one() {
    if (runs == 0) return;
    prefetch<2>(first + done * kLineBytes);
    if (++done < length) return;
    done = 0;
    first += stride;
    --runs;
  }
};

// Trivial, so that it can live in a thread's buffer: clear() it before use.
class PrefetchQueue {
 public:
  void clear() { count_ = next_ = run_ = done_ = lines_ = line_ = end_ = 0; }
  bool empty() const { return next_ == count_; }

  template <class Byte>
  void add(StridedMatrix<Byte> matrix, Index rows, Index columns) {
    if (columns == 1 ||
        (rows > 1 && matrix.row_stride > 0 && matrix.row_stride < matrix.column_stride)) {
      add_runs(matrix.data, columns, matrix.column_stride, rows, matrix.row_stride);
    } else {
      add_runs(matrix.data, rows, matrix.row_stride, columns, matrix.column_stride);
    }
  }

  // What a tile of this many terms has time for: several runs, or part of one.
  TW_INLINE Lines take(Index terms) {
    const Index room = terms / Lines::kTermsApart;
    if (empty() || room == 0) return {};
    const Runs& runs = queue_[next_];
    const std::uintptr_t start = runs.start + run_ * runs.stride;
    const Index left = (Index(start % kLineBytes) + runs.last_byte) / kLineBytes + 1 - done_;
    Lines lines{start + done_ * kLineBytes, min(left, room), 1, runs.stride, 0};
    if (done_ == 0 && left < room) lines.runs = min(int(room) / int(left), runs.count - run_);
    done_ = left > room ? done_ + room : 0;
    if (done_ == 0) run_ += lines.runs;
    if (run_ == runs.count) {
      run_ = 0;
      ++next_;
    }
    return lines;
  }

  // For tiles too short for take(): after pace(n), n calls of fetch_share() empty the queue.
  void pace(Index calls) { share_ = ceil_div(lines_, calls); }
  TW_INLINE void fetch_share() {
    std::uintptr_t line = line_;
    for (Index left = share_; left > 0; --left, line += kLineBytes) {
      if (line >= end_) [[unlikely]] {
        if (empty()) break;
        const Runs& runs = queue_[next_];
        const std::uintptr_t start = runs.start + run_ * runs.stride;
        line = start - start % kLineBytes;
        end_ = start + runs.last_byte + 1;
        run_ = run_ + 1 < runs.count ? run_ + 1 : 0;
        next_ += run_ == 0 ? 1 : 0;
      }
      prefetch<2>(line);
    }
    line_ = line;
  }

 private:
  static constexpr Index kCapacity = 512;

  struct Runs {
    std::uintptr_t start;
    Index count, stride, last_byte;
  };

  void add_runs(const std::byte* data, Index count, Index stride, Index length, Index step) {
    if (count_ == kCapacity || count <= 0 || length <= 0) return;
    if (length > 1 && (step <= 0 || step > kLineBytes)) return;
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    Runs runs{start, count, stride, (length - 1) * step};
    if (stride >= 0 && stride <= runs.last_byte + kLineBytes) {
      runs = {start, 1, 0, (count - 1) * stride + runs.last_byte};
    }

    lines_ += runs.count * ((Index(start % kLineBytes) + runs.last_byte) / kLineBytes + 1);
    queue_[count_++] = runs;
  }

  Runs queue_[kCapacity];
  Index count_, next_, lines_, share_;
  std::uintptr_t line_, end_;  // Of the run that fetch_share() is in.
  Index run_, done_;           // Within queue_[next_].
};

}  // namespace tw::cpu::TW_ISA
