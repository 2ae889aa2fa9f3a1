// Direct convolution, with the weight as the unknown. A unit here also has one block of taps. Its
// workers sum different strips of outputs, and then add their sums together.
#include "gpu/kernels/direct_parts.h"
#include "gpu/kernels/partials.h"

namespace tw::gpu {

template <class T, Unit Kind>
class DirectWeightsTask {
 public:
  TW_INLINE explicit DirectWeightsTask(const DirectArguments& a)
      : a_(a), nest_(a.nest), task_(a.pass), seat_(a) {}

  TW_INLINE void run() {
    const Index unit = task_.tile * a_.slots + seat_.slot;
    const bool has_unit = seat_.taken && unit < a_.units;
    if (has_unit) {
      locate(unit);
      a_.pass.merging ? add_partials() : add_strips();
    }
    add_across_threads(sums_, has_unit ? seat_.worker : kThreads, a_.workers,
                       a_.slots_inner ? a_.slots : 1);
    if (!has_unit || seat_.worker != 0) return;
    if (!saves_partials(a_.pass)) return finish();
    for_each_partial(task_.split, [](Address at, float sum) { store_global(at, sum); });
  }

 private:
  static constexpr UnitShape kShape = shape_of(Kind, kPerChunk<T>, true);
  static constexpr int kWeights = kShape.weights(), kBlockSteps = 64;
  using Sums = float[kShape.taps][kWeights];
  using Outputs =
      Pixel<T, kShape.outputs(), Kind == Unit::group_chunk || Kind == Unit::eight_filters>;

  TW_INLINE void locate(Index unit) {
    nest_.channels.take(unit, at_);
    const Index filters_left = nest_.filters.size - nest_.filters.take(unit, at_);
    if (kShape.filters > 1) outputs_ = static_cast<int>(min(filters_left, kShape.filters));
    nest_.groups.take(unit, at_);
    const TiledAxis* axes = nest_.axes;
    first_tap_ = axes[3].taps.take(unit, at_);
    origin_[3] = axes[3].input(0, first_tap_);
    origin_[2] = axes[2].input(0, axes[2].taps.take_single(unit, at_));
    origin_[1] = axes[1].input(0, axes[1].taps.take_single(unit, at_));
  }

  // In each step, every worker takes one strip.
  TW_INLINE void add_strips() {
    const Index end = min((task_.split + 1) * a_.split_steps * a_.workers, a_.strips);
    const Index block_strips = Index{kBlockSteps} * a_.workers;
    for (Index first = task_.split * a_.split_steps * a_.workers; first < end;
         first += block_strips) {
      const Index block_end = min(first + block_strips, end);
      add_block<T>(sums_, [&](Sums& sums) {
        for (Index strip = first + seat_.worker; strip < block_end; strip += a_.workers) {
          add_strip(sums, strip);
        }
      });
    }
  }

  TW_INLINE void add_strip(Sums& sums, Index strip) const {
    const DirectArguments& a = reread(a_);
    const TiledNest& nest = a.nest;
    Offsets at = at_;
    const StripStart start(a, strip, at);
    const auto input = [&](int i) { return origin_[i] + start.outputs[i] * nest.axes[i].stride; };
    TW_UNROLL for (int i = 1; i < 3; ++i) {
      if (input(i) >= static_cast<Address>(nest.axes[i].inputs)) return;
    }

    const TiledAxis& last = nest.axes[3];
    const Index gap = last.outputs.gap;
    InputWindow<T, kShape, kShape.run> window;
    window.start(last, nest.input + at.input, true, input(3));
    Address from = nest.output + at.output;
    Index left = min(last.outputs.size - start.outputs[3], last.outputs.block * gap);
    for (; left > 0; left -= kShape.run * gap) {
      Outputs outputs[kShape.run];
      TW_UNROLL for (int i = 0; i < kShape.run; ++i, from += gap * last.outputs.step.output) {
        outputs[i] = Outputs(i * gap < left, from, nest.filters.step.output, outputs_);
      }
      window.load_fresh(last);
      keep_order();
      // A missing output is skipped, since a NaN would survive its value of zero.
      TW_UNROLL for (int i = 0; i < kShape.run; ++i) {
        if (i * gap >= left) break;
        for_each_product<kShape>([&](int input, int weight, int output) {
          TW_UNROLL for (int tap = 0; tap < kShape.taps; ++tap) {
            sums[tap][weight] =
                __builtin_fmaf(window[i + tap][input], outputs[i][output], sums[tap][weight]);
          }
        });
      }
      window.slide();
    }
  }

  // Calls visit(address, sum) for this slot's sums in one split's part.
  TW_INLINE void for_each_partial(Index split, const auto& visit) {
    const Index part = (task_.tile - a_.pass.first_tile) * a_.pass.splits.value + split;
    Address at = a_.pass.partials + (part * a_.slots + seat_.slot) * sizeof(Sums);
    TW_UNROLL for (auto& tap : sums_) {
      TW_UNROLL for (float& sum : tap) {
        visit(at, sum);
        at += sizeof sum;
      }
    }
  }

  TW_INLINE void add_partials() {
    for (Index split = seat_.worker; split < a_.pass.splits.value; split += a_.workers) {
      for_each_partial(split, [](Address at, float& sum) { sum += load_global<float>(at); });
    }
  }

  TW_INLINE void finish() const {
    const TiledNest& nest = reread(a_).nest;
    const Cut& line = nest.axes[3].taps;
    TW_UNROLL for (int tap = 0; tap < kShape.taps; ++tap) {
      if (first_tap_ + tap * line.gap >= line.size) break;
      TW_UNROLL for (int weight = 0; weight < kWeights; ++weight) {
        if (weight % kShape.filters >= outputs_) break;
        // The addend has the weight's strides.
        const Index at = at_.weight + tap * line.gap * line.step.weight +
                         weight_offsets<kShape>(nest, weight).weight;
        const float old = load_element<T>(or_zeros(nest.addend != 0, nest.addend + at));
        store_element<T>(nest.weight + at, sums_[tap][weight] + old);
      }
    }
  }

  const DirectArguments& a_;
  const TiledNest& nest_;
  SplitTask task_;
  Seat seat_;
  Offsets at_;
  Index first_tap_ = 0;                // On the last axis.
  Address origin_[kSlidingAxes] = {};  // The input that the unit meets at the first output.
  int outputs_ = kShape.outputs();     // Of the unit's, those that exist.
  Sums sums_ = {};
};

// The two 16-bit types need the same registers and LDS, so one kernel has both.
template <class T, Unit Kind>
struct EitherHalf {
  const DirectArguments& a;

  TW_INLINE explicit EitherHalf(const DirectArguments& given) : a(given) {}
  TW_INLINE void run() const {
    a.is_bf16 ? DirectWeightsTask<Bf16, Kind>(a).run() : DirectWeightsTask<T, Kind>(a).run();
  }
};

TW_DIRECT_KERNELS(direct_weights, DirectWeightsTask, f32, F32)
TW_DIRECT_KERNELS(direct_weights, EitherHalf, half, F16)

}  // namespace tw::gpu
