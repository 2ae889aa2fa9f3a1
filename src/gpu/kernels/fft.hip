// Convolution by FFT: the transforms as passes of their own, and the whole method in one kernel.
#include "gpu/kernels/fourier.h"
#include "gpu/kernels/partials.h"
#include "gpu/kernels/transform_task.h"

namespace tw::gpu {

// unknown = inverse(Σ forward(inputs) · conj(forward(known))), with the spectra in registers. No
// transform serves two filters, so this suits depthwise layers.
class FusedFftTask {
 public:
  TW_INLINE explicit FusedFftTask(const FusedFftArguments& a)
      : a_(a), task_(a.pass), seat_(a.seating) {}

  TW_INLINE void run() {
    Index row_block = task_.tile;
    column_ = (next_digit(row_block, a_.column_blocks) << a_.seating.column_bits) + seat_.column;
    for (int turn = 0; turn < a_.turns; ++turn) {
      const Index first_row = (row_block * a_.turns + turn) << a_.seating.row_bits;
      if (first_row >= a_.rows) return;
      row_ = first_row + seat_.row;
      TW_UNROLL for (Pair& sum : sums_) sum = 0;
      if (a_.pass.merging) {
        for (Index split = 0; split < a_.pass.splits.value; ++split) add_partial(split);
      } else {
        const Index end = min((task_.split + 1) * a_.split_steps, a_.steps);
        for (Index step = task_.split * a_.split_steps; step < end; ++step)
          add_term(step, turn > 0);
      }
      if (saves_partials(a_.pass)) return save_partial();
      for_each_own([&](int j, int place) { write_tile(place, sums_[j]); });
      barrier();
      Fourier::inverse(a_);
      box(reread(a_).unknown, 0).write(a_, seat_, Fourier::scale(a_));
    }
  }

 private:
  static constexpr int kOwn = kTilePairs / kThreads;

  // Calls visit(j, place) for this thread's places in the tile.
  TW_INLINE void for_each_own(const auto& visit) const {
    const int first = static_cast<int>(fresh(thread_index()));
    TW_UNROLL for (int j = 0; j < kOwn; ++j) {
      const int place = first + j * kThreads;
      if (place < a_.points << seat_.lane_bits) visit(j, place);
    }
  }

  TW_INLINE Box box(const BoxLayout& layout, Index step) const {
    const FusedFftArguments& a = reread(a_);
    const bool sums_weights = a.unknown.side == Side::taps, taps = layout.side == Side::taps;
    Place place;
    Index group = fresh(column_);
    place.take_filter(a.nest, next_digit(group, a.filters));
    place.at.advance(a.nest.groups.step, group);
    if (!taps) place.take_tile(a.nest, sums_weights ? step : row_);
    if (layout.side != Side::outputs) place.take_term(a.nest, sums_weights ? row_ : step);
    // The known side is the same for every row.
    const bool exists = column_ < a.columns && (&layout == &a.known || row_ < a.rows);
    return {a.nest, layout, layout.side, place, exists, !taps};
  }

  // A task takes several turns only if its sums have one step, so the known spectrum can stay.
  TW_INLINE void add_term(Index step, bool keeps_known) {
    _Pragma("nounroll") for (int operand = keeps_known ? 1 : 0; operand < 2; ++operand) {
      barrier();
      box(operand == 0 ? a_.known : a_.inputs, step).read(a_, seat_);
      barrier();
      Fourier::forward(a_);
      for_each_own([&](int j, int place) {
        const Pair value = read_tile(place);
        if (operand == 0) {
          known_[j] = value;
        } else {
          sums_[j] += times_conjugate(value, known_[j]);
        }
      });
    }
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, task_.tile, split, kTilePairs * sizeof(Pair)};
  }

  TW_INLINE void save_partial() const {
    const Partial to = partial(task_.split);
    for_each_own([&](int j, int /*place*/) {
      to.set(2 * j, sums_[j].x);
      to.set(2 * j + 1, sums_[j].y);
    });
  }

  TW_INLINE void add_partial(Index split) {
    const Partial from = partial(split);
    for_each_own(
        [&](int j, int /*place*/) { sums_[j] += Pair{from.get(2 * j), from.get(2 * j + 1)}; });
  }

  const FusedFftArguments& a_;
  SplitTask task_;
  BoxSeat seat_;
  Index row_ = 0, column_ = 0;
  Pair known_[kOwn] = {}, sums_[kOwn] = {};
};

TW_TRANSFORM_KERNELS(fft, Fourier)
TW_KERNEL(tw_fft_fused, FusedFftArguments, FusedFftTask)

}  // namespace tw::gpu
