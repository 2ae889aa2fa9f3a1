// Moves a few consecutive rows of a result between registers and memory.
#pragma once

#include "gpu/kernels/elements.h"

namespace tw::gpu {

struct Run {
  Address start;
  Index stride;
  int count;       // Of the rows that exist.
  bool in_chunks;  // Whether they are contiguous, aligned, and end where a chunk does.

  template <class T, int Count>
  TW_INLINE void add_to(float (&values)[Count]) const {
    constexpr int kEach = min(Count, kPerChunk<T>);
    if (in_chunks) {
      TW_UNROLL for (int first = 0; first < Count; first += kEach) {
        const auto words =
            load_global<Words<T, kEach>>(or_zeros(first < count, start + first * kBytes<T>));
        TW_UNROLL for (int i = 0; i < kEach; ++i) {
          values[first + i] += T::widen(words[i / kPerWord<T>], i % kPerWord<T>);
        }
      }
      return;
    }
    TW_UNROLL for (int i = 0; i < Count; ++i) {
      values[i] += load_element<T>(or_zeros(i < count, start + i * stride));
    }
  }

  template <class T, int Count>
  TW_INLINE void store(const float (&values)[Count]) const {
    constexpr int kEach = min(Count, kPerChunk<T>);
    TW_UNROLL for (int first = 0; first < Count; first += kEach) {
      Words<T, kEach> words;
      TW_UNROLL for (int i = 0; i < kEach; i += kPerWord<T>) {
        words[i / kPerWord<T>] = T::narrow(values + first + i);
      }
      store_elements<T>(start + first * stride, stride, in_chunks, words, count - first);
    }
  }

 private:
  template <class T, int Elements>
  using Words = Vector<Word, Elements / kPerWord<T>>;
};

}  // namespace tw::gpu
