// Direct convolution, with the output as the unknown. A thread sums one unit's strip, a run at a
// time. The inputs come through the cache, and the weights, which the workers share, through LDS.
#include "gpu/kernels/activate.h"
#include "gpu/kernels/direct_parts.h"
#include "gpu/kernels/runs.h"

namespace tw::gpu {

template <class T, Unit Kind>
class DirectTask {
 public:
  TW_INLINE explicit DirectTask(const DirectArguments& a) : a_(a), nest_(a.nest), seat_(a) {}

  TW_INLINE void run() {
    Index task = a_.pass.first_tile + a_.pass.first_task + workgroup_index();
    const Index unit_block = next_digit(task, a_.unit_blocks);
    const Index unit = kSlotsShareUnit ? unit_block : unit_block * a_.slots + seat_.slot;
    const Index strip = task * a_.workers + seat_.worker;
    const bool has_unit = seat_.taken && unit < a_.units;
    locate(unit, strip);

    const Cut& line = nest_.axes[3].outputs;
    const bool weights_stay = a_.steps <= a_.staged_steps && !kSlotsShareUnit;
    for (int done = 0; done < line.block; done += kShape.run, next_run()) {
      const bool has_run = has_unit && strip < a_.strips && outputs_left_ > 0;
      Sums sums = {};
      for (Index first = 0; first < a_.steps; first += a_.staged_steps) {
        const int steps = static_cast<int>(min(a_.steps - first, a_.staged_steps));
        if (done == 0 || !weights_stay) {
          if (done > 0 || first > 0) barrier();
          stage_steps(first, steps);
          barrier();
          if (has_unit) stage_weights(steps);
          barrier();
        }
        if (!has_run) continue;
        // A call would put the whole task in scratch memory.
        add_block<T>(sums, [&](Sums& block) __attribute__((always_inline)) {
          for (int step = 0; step < steps; ++step) multiply(block, step);
        });
      }
      if constexpr (kSlotsShareUnit) {
        add_across_threads(sums, seat_.taken ? seat_.slot : kThreads, a_.slots, 1);
      }
      if (has_run && (!kSlotsShareUnit || seat_.slot == 0)) finish(sums);
    }
  }

 private:
  static constexpr UnitShape kShape = shape_of(Kind, kPerChunk<T>, false);
  static constexpr bool kSlotsShareUnit = kShape.channels > 1;
  static constexpr int kOutputs = kShape.outputs(), kTogether = min(kShape.weights(), 4);
  static constexpr int kPadded = round_up(kOutputs, kPerWord<T>);
  static constexpr bool kFillsChunks = kOutputs % kPerChunk<T> == 0;
  using Sums = float[kShape.run][kOutputs];
  using Weights = Vector<float, kTogether>;

  // One block of taps of one channel, or of one chunk for each slot. The blocks of a line come in
  // order, so that the window slides. One thread works out each step, for them all.
  struct Step {
    Index input, weight;     // Offsets.
    Index shifts[kBoxAxes];  // Tap × dilation.
    int taps, channels;      // Those that exist.
    int starts_line;
  };

  TW_INLINE static Step* staged_steps() { return shared<Step[kMostStagedSteps]>(); }

  TW_INLINE void locate(Index unit, Index strip) {
    const Index filters_left = nest_.filters.size - nest_.filters.take(unit, at_);
    if (kShape.filters > 1) outputs_ = static_cast<int>(min(filters_left, kOutputs));
    nest_.groups.take(unit, at_);
    TW_UNROLL for (const Cut& phases : nest_.phases) phases.take_single(unit, at_);
    at_.advance(nest_.channels.step, channel());

    const StripStart start(a_, strip, at_);

    TW_UNROLL for (int i = 0; i < kBoxAxes; ++i) {
      origin_[i] = nest_.axes[i + 1].input(start.outputs[i + 1], 0);
    }
    outputs_left_ = nest_.axes[3].outputs.size - start.outputs[3];
  }

  TW_INLINE void next_run() {
    const TiledAxis& last = nest_.axes[3];
    const Index outputs = kShape.run * last.outputs.gap;

    at_.advance(last.outputs.step, outputs);
    outputs_left_ -= outputs;
    origin_[2] += static_cast<Address>(outputs) * last.stride;
  }

  // This slot's first, among a step's.
  TW_INLINE int channel() const { return kSlotsShareUnit ? seat_.slot * kShape.channels : 0; }

  TW_INLINE void stage_steps(Index first, int steps) const {
    if (static_cast<int>(thread_index()) >= steps) return;
    const TiledNest& nest = reread(a_).nest;
    const Cut& line = nest.axes[3].taps;
    Index index = first + thread_index(), taps[kBoxAxes];
    const Index block = next_digit(index, line.blocks);
    taps[2] = line.first(next_digit(index, line.residues), block);
    taps[1] = next_digit(index, nest.axes[2].taps.blocks);
    taps[0] = next_digit(index, nest.axes[1].taps.blocks);
    const Index channel = index * (kSlotsShareUnit ? a_.slots * kShape.channels : 1);

    Step& step = staged_steps()[thread_index()];
    Offsets at;
    at.advance(nest.channels.step, channel);
    TW_UNROLL for (int i = 0; i < kBoxAxes; ++i) {
      at.advance(nest.axes[i + 1].taps.step, taps[i]);
      store_shared(&step.shifts[i], taps[i] * nest.axes[i + 1].dilation);
    }
    int count = 0;
    TW_UNROLL for (int i = 0; i < kShape.taps; ++i) {
      if (taps[2] + i * line.gap < line.size) ++count;
    }
    store_shared(&step.input, at.input);
    store_shared(&step.weight, at.weight);
    store_shared(&step.taps, count);
    store_shared(&step.channels, static_cast<int>(min(nest.channels.size - channel, kThreads)));
    store_shared(&step.starts_line, block == 0 ? 1 : 0);
  }

  TW_INLINE bool has_channel(const Step& step) const {
    return !kSlotsShareUnit || channel() < load_shared(&step.channels);
  }

  // Neighbouring slots read neighbouring banks, and workers the same one.
  TW_INLINE Weights* staged(int step, int tap, int weight) const {
    const int row =
        (step * kShape.taps + tap) * (kShape.weights() / kTogether) + weight / kTogether;
    return shared<Weights[kStagedWeights / kTogether]>() + row * a_.slots + seat_.slot;
  }

  TW_INLINE void stage_weights(int steps) const {
    const TiledNest& nest = reread(a_).nest;
    const Cut& line = nest.axes[3].taps;
    for (int i = seat_.worker; i < steps * kShape.weights(); i += a_.workers) {
      const int nth = i / kShape.weights(), weight = i % kShape.weights();
      const Step& step = staged_steps()[nth];
      const bool exists = weight % kShape.filters < outputs_ && has_channel(step);
      const int taps = load_shared(&step.taps);
      Address from = nest.weight + at_.weight + weight_offsets<kShape>(nest, weight).weight +
                     load_shared(&step.weight);
      TW_UNROLL for (int tap = 0; tap < kShape.taps; ++tap, from += line.gap * line.step.weight) {
        store_shared(reinterpret_cast<float*>(staged(nth, tap, weight)) + weight % kTogether,
                     load_element<T>(or_zeros(exists && tap < taps, from)));
      }
    }
  }

  TW_INLINE void multiply(Sums& sums, int nth) {
    const Step& step = staged_steps()[nth];
    const TiledAxis& last = nest_.axes[3];
    const int taps = load_shared(&step.taps);
    if (load_shared(&step.starts_line) != 0) {
      const auto input = [&](int i) { return origin_[i] + load_shared(&step.shifts[i]); };
      bool inside = has_channel(step);
      TW_UNROLL for (int i = 0; i < 2; ++i) {
        inside &= input(i) < static_cast<Address>(nest_.axes[i + 1].inputs);
      }
      window_.start(last, nest_.input + at_.input + load_shared(&step.input), inside, input(2));
    }
    window_.load_fresh(last);
    keep_order();
    // A missing tap is skipped, since a NaN would survive its weight of zero.
    TW_UNROLL for (int tap = 0; tap < kShape.taps; ++tap) {
      if (tap >= taps) break;
      Weights weights;
      for_each_product<kShape>([&](int input, int weight, int output) {
        if (weight % kTogether == 0) weights = load_shared(staged(nth, tap, weight));
        TW_UNROLL for (int i = 0; i < kShape.run; ++i) {
          sums[i][output] =
              __builtin_fmaf(window_[i + tap][input], weights[weight % kTogether], sums[i][output]);
        }
      });
    }
    window_.slide();
  }

  // One pixel in each turn of a rolled loop, which keeps the activations' code small.
  TW_INLINE void finish(Sums& sums) const {
    const DirectArguments& a = reread(a_);
    const TiledNest& nest = a.nest;
    const Cut& line = nest.axes[3].outputs;
    const Offsets& across = (kShape.groups > 1 ? nest.groups : nest.filters).step;
    float bias[kPadded] = {};
    if (nest.bias != 0) Run{nest.bias + at_.bias, across.bias, outputs_, false}.add_to<T>(bias);
    Run addend{nest.addend + at_.addend, across.addend, outputs_,
               kFillsChunks && a.addend_in_chunks};
    Run output{nest.output + at_.output, across.output, outputs_,
               kFillsChunks && a.output_in_chunks};
    _Pragma("nounroll") for (int i = 0; i < kShape.run && i * line.gap < outputs_left_; ++i) {
      float values[kPadded] = {};
      TW_UNROLL for (int j = 0; j < kOutputs; ++j) values[j] = sums[0][j] + bias[j];
      if (nest.addend != 0) addend.add_to<T>(values);
      activate(nest.activation, values);
      output.store<T>(values);
      addend.start += line.gap * line.step.addend;
      output.start += line.gap * line.step.output;
      TW_UNROLL for (int later = 1; later < kShape.run; ++later) {
        TW_UNROLL for (int j = 0; j < kOutputs; ++j) sums[later - 1][j] = sums[later][j];
      }
    }
  }

  const DirectArguments& a_;
  const TiledNest& nest_;
  Seat seat_;
  Offsets at_;
  Address origin_[kBoxAxes] = {};  // Of the run's first window.
  Index outputs_left_ = 0;         // On the last axis.
  int outputs_ = kOutputs;         // Of the unit's, those that exist.
  InputWindow<T, kShape, kShape.taps> window_;
};

#define TW_OUTPUT_KERNELS(type, T) TW_DIRECT_KERNELS(direct, DirectTask, type, T)
TW_FOR_EACH_TYPE(TW_OUTPUT_KERNELS)

}  // namespace tw::gpu
