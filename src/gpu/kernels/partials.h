// The parts of a split sum. They are saved as the threads hold them, so they need no indexing.
#pragma once

#include "gpu/kernels/platform.h"

namespace tw::gpu {

// Which output tile this workgroup has, and which split of its sum or, if merging, which slice.
struct SplitTask {
  Index tile, split = 0;

  // A kernel that merges whole tiles may say so, and save the registers that a slice takes.
  TW_INLINE explicit SplitTask(const Pass& pass, bool has_slices = true)
      : tile(pass.first_task + workgroup_index()) {
    if (!pass.merging) {
      split = take_digit(tile, pass.splits);
    } else if (has_slices) {
      split = take_digit(tile, pass.slices);
    }
    tile += pass.first_tile;
  }
};

TW_INLINE bool saves_partials(const Pass& pass) { return pass.splits.value > 1 && !pass.merging; }

// A thread's values in one task's part.
class Partial {
 public:
  TW_INLINE Partial(const Pass& pass, Index tile, Index split, Index task_bytes)
      : start_(pass.partials + ((tile - pass.first_tile) * pass.splits.value + split) * task_bytes +
               4 * fresh(thread_index())) {}

  TW_INLINE float get(int i) const { return load_global<float>(start_ + i * kStep); }
  TW_INLINE void set(int i, float value) const { store_global(start_ + i * kStep, value); }

 private:
  static constexpr Index kStep = Index{4} * kThreads;
  Address start_;
};

}  // namespace tw::gpu
