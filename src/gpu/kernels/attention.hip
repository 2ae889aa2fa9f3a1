// Fused attention with an online softmax.
//
// Both products are transposed (Sᵀ = K Qᵀ, Oᵀ = Vᵀ Pᵀ), so a lane holds the scores and outputs of
// its own queries, and its weights are the second product's operand without leaving the registers.
// A task computes Width columns of the output; a wider head takes several, which repeat the scores.
#include "gpu/kernels/attention_scores.h"
#include "gpu/kernels/partials.h"

namespace tw::gpu {

template <class T, int Keys, int Width, class Scorer, Fetch ValueFetch>
class AttentionTask {
 public:
  TW_INLINE explicit AttentionTask(const AttentionArguments& a)
      : a_(a), task_(a.pass, /*has_slices=*/false), rows_{a, 0, 0, 0, 0} {
    Index index = task_.tile;
    first_column_ = static_cast<int>(take_digit(index, a.value_slices)) * Width;
    // Late queries see the most keys, and start first.
    rows_.first = (a.row_blocks.value - 1 - take_digit(index, a.row_blocks)) * kTaskQueries;
    rows_.count = static_cast<int>(min(a.rows - rows_.first, kTaskQueries));
    rows_.kv_head = take_digit(index, a.kv_heads);
    rows_.batch = index;
    TW_UNROLL for (float& peak : peak_) peak = -kInfinity;
  }

  TW_INLINE void run() {
    if (a_.pass.merging) {
      for (Index split = 0; split < a_.pass.splits.value; ++split) add_partial(split);
    } else {
      attend();
    }
    if (saves_partials(a_.pass)) return save_partial();
    TW_UNROLL for (int j = 0; j < kQueries; ++j) finish(j);
  }

 private:
  using M = Mma<T>;
  using Scores = Scorer::Result;
  using Output = Sums<T, Width, kWaveQueries>;
  using ValueTile = SharedTile<LeftOrder<T, Width>, Width, Keys / kPerChunk<T>, ValueFetch>;
  static constexpr int kQueries = Output::kColumns;  // Of one lane.
  static constexpr int kOutputs = Output::kRuns * Output::kRun;
  static constexpr float kLog2e = 1.44269504F;
  static_assert(kSplitKeyUnit % Keys == 0 && kQueries <= 2);

  TW_INLINE int row(int j) const { return wave_row_ + fresh(Output::column(j)); }
  TW_INLINE Index keys_seen_by(int row) const { return a_.visibility.end(rows_.query(row)); }

  // Where it keeps their order, the scale is left out of the scores and folded into the exponent.
  TW_INLINE bool scales_scores() const { return a_.bias.data != 0 || !(a_.scale > 0x1p-60F); }

  TW_INLINE void attend() {
    auto& key_tile = shared<typename Scorer::Shared>();
    auto& value_tile = shared<ValueTile>();
    const Index begin = task_.split * a_.split_keys;
    const Index end = min(begin + a_.split_keys, keys_seen_by(kTaskQueries - 1));
    const Index wave_end = wave_row_ < rows_.count ? keys_seen_by(wave_row_ + kWaveQueries - 1) : 0;
    const Index plain_end = scales_scores() ? 0 : keys_seen_by(wave_row_);

    Scorer scorer(rows_, key_tile, begin, end - begin);
    const int columns = static_cast<int>(min(a_.value_width - first_column_, Width));
    MatrixSource values{rows_.key_address(a_.v, begin) + first_column_ * a_.v.column_stride,
                        a_.v.column_stride, a_.v.row_stride, columns,
                        columns > 0 ? end - begin : 0};
    Stage<T, ValueTile, MatrixSource> value_stage(values);
    value_stage.fetch(values);

    for (Index key = begin; key < end; key += Keys) {
      Scores scores;
      barrier();
      value_stage.commit(value_tile);
      scorer.begin_block(scores);
      values.advance(Keys);
      value_stage.fetch(values);
      keep_order();
      barrier();
      // With wider sums, skipping would cost more registers than there are.
      if (Width <= kWidestResidentHead && key >= wave_end) continue;

      scorer.finish_block(scores);
      if (key + Keys > plain_end) mask(scores, key);
      follow_peaks(scores);
      TW_UNROLL for (int j = 0; j < kQueries; ++j) weigh(scores, j);
      output_.accumulate(value_tile, 0, [&](int j, unsigned run, int step) {
        return M::share(scores.template chunk<T::weights>(run, j), step);
      });
    }
  }

  // S = scale · S + bias, with hidden keys at minus infinity.
  TW_INLINE void mask(Scores& scores, Index first_key) const {
    const float scale = scales_scores() ? a_.scale : 1;
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      const Index lane_key = first_key + fresh(Scores::first_row(0));
      const int visible = static_cast<int>(clamp(keys_seen_by(row(j)) - lane_key, 0, Keys));
      const Address bias = rows_.address(a_.bias, row(j)) + lane_key * a_.bias.column_stride;
      TW_UNROLL for (int run = 0; run < Scores::kRuns; ++run) {
        const int key = run * LeftOrder<T, Width>::kBand;
        float added[Scores::kRun] = {};
        if (a_.bias.data != 0) load_bias(added, bias + key * a_.bias.column_stride, visible - key);
        TW_UNROLL for (int i = 0; i < Scores::kRun; ++i) {
          const bool hidden = key + i >= visible || added[i] == -kInfinity;
          const int at = run * Scores::kRun + i;
          scores.set(at, j, hidden ? -kInfinity : scores.get(at, j) * scale + added[i]);
        }
      }
    }
  }

  TW_INLINE void load_bias(float (&to)[Scores::kRun], Address from, int count) const {
    const auto load = [&](const auto& read) {
      TW_UNROLL for (int i = 0; i < Scores::kRun; ++i, from += a_.bias.column_stride) {
        to[i] = read(or_zeros(i < count, from));
      }
    };
    if (a_.bias_type == BiasType::kBool) {
      load([](Address at) { return load_global<std::uint8_t>(at) != 0 ? 0 : -kInfinity; });
    } else if (a_.bias_type == BiasType::kF32) {
      load([](Address at) { return load_element<F32>(at); });
    } else {
      load([&](Address at) {
        const Word bits = load_global<std::uint16_t>(at);
        return a_.bias_type == BiasType::kF16 ? F16::widen(bits, 0) : Bf16::widen(bits, 0);
      });
    }
  }

  // Combines a value of each lane that holds the same query.
  TW_INLINE static float across_groups(float x, const auto& combine) {
    TW_UNROLL for (unsigned bit = 1; bit < M::kGroups; bit *= 2) {
      x = combine(x, as<float>(M::from_group(as<Word>(x), M::group() ^ bit)));
    }
    return x;
  }

  // Rescales what query j has summed, to a peak of at least this.
  TW_INLINE void raise_peak(int j, float peak) {
    peak = __builtin_fmaxf(peak, peak_[j]);
    shift_[j] = peak == -kInfinity ? 0 : -peak;
    const float rescale = exp2((peak_[j] + shift_[j]) * exponent_scale_);
    peak_[j] = peak;
    total_[j] *= rescale;
    output_.update_vectors(j, [&](auto sums) { return sums * rescale; });
  }

  // A query's peak rises only when a weight would pass 2⁸, which fp16 still holds. So after the
  // first blocks, nothing is rescaled and the lanes exchange nothing.
  TW_INLINE void follow_peaks(const Scores& scores) {
    const auto too_high = [&](int j, float score) {
      return (score - peak_[j]) * exponent_scale_ > 8;
    };
    const auto larger = [](float x, float y) { return __builtin_fmaxf(x, y); };
    float highest[kQueries];
    bool rises = false;
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      highest[j] = -kInfinity;
      TW_UNROLL for (int i = 0; i < Scores::kRuns * Scores::kRun; ++i) highest[j] =
          larger(highest[j], scores.get(i, j));
      rises |= too_high(j, highest[j]);
    }
    if (!any_lane(rises)) return;
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      const float peak = across_groups(highest[j], larger);
      raise_peak(j, too_high(j, peak) ? peak : peak_[j]);
    }
  }

  // Replaces query j's scores by P = exp(S - peak). Fusing the subtraction with the scale would
  // leave a rounding error that overflows the exponential when scores are large.
  TW_INLINE void weigh(Scores& scores, int j) {
    typename M::Sums totals = {};
    scores.update_vectors(j, [&](auto x) {
      x = (x + shift_[j]) * exponent_scale_;
      TW_UNROLL for (int i = 0; i < M::kSums; ++i) x[i] = exp2(x[i]);
      totals += x;
      return x;
    });
    TW_UNROLL for (int i = 0; i < M::kSums; ++i) total_[j] += totals[i];
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, task_.tile, split, attention_partial_bytes(Width)};
  }

  TW_INLINE void save_partial() const {
    const Partial to = partial(task_.split);
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      if (row(j) >= rows_.count) continue;
      const int first = j * (kOutputs + 2);
      to.set(first, peak_[j]);
      to.set(first + 1, total_[j]);
      TW_UNROLL for (int i = 0; i < kOutputs; ++i) to.set(first + 2 + i, output_.get(i, j));
    }
  }

  TW_INLINE void add_partial(Index split) {
    const Partial from = partial(split);
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      if (row(j) >= rows_.count) continue;
      const int first = j * (kOutputs + 2);
      const float peak = from.get(first);
      raise_peak(j, peak);
      const float weight = exp2((peak + shift_[j]) * exponent_scale_);
      total_[j] += weight * from.get(first + 1);
      output_.update(j, [&](int i, float sum) {
        if (i % 16 == 0) keep_order();  // Or all the loads would be in registers at once.
        return sum + weight * from.get(first + 2 + i);
      });
    }
  }

  TW_INLINE void finish(int j) {
    const float total = across_groups(total_[j], [](float x, float y) { return x + y; });
    if (row(j) >= rows_.count) return;
    const float inverse = total == 0 ? 0 : 1 / total;
    output_.update_vectors(j, [&](auto sums) { return total == 0 ? 0 : sums * inverse; });
    const Index stride = a_.output.column_stride;
    output_.store(j, rows_.address(a_.output, row(j)) + first_column_ * stride, stride,
                  a_.output_in_chunks, a_.value_width - first_column_);
    if (a_.lse.data == 0 || first_column_ != 0 || M::group() != 0) return;
    const float peak = scales_scores() ? peak_[j] : peak_[j] * a_.scale;
    store_global(rows_.address(a_.lse, row(j)), peak + log2(total) * (1 / kLog2e));
  }

  const AttentionArguments& a_;
  SplitTask task_;
  QueryRows rows_;
  int first_column_, wave_row_ = wave_index() * kWaveQueries;
  float exponent_scale_ = scales_scores() ? kLog2e : kLog2e * a_.scale;
  Output output_;
  float peak_[kQueries];
  float shift_[kQueries] = {};  // Minus the peak; but zero at first, to avoid -inf - -inf.
  float total_[kQueries] = {};  // Of this lane's keys only.
};

// A block of 8 KiB leaves registers for the next one, and LDS for several workgroups.
template <class T, int Width>
constexpr int kResidentKeys = 8192 / (Width * kBytes<T>);

template <class T, int Width>
using ResidentAttention =
    AttentionTask<T, kResidentKeys<T, Width>, Width,
                  ResidentScores<T, kResidentKeys<T, Width>, Width>, Fetch::along_rows>;

template <class T, int Width, Fetch How, Fetch ValueFetch>
using StreamedAttention =
    AttentionTask<T, kStepTerms<T>, Width, StreamedScores<T, kStepTerms<T>, How>, ValueFetch>;

#define TW_ATTENTION_KERNELS(type, T)                                                        \
  TW_KERNEL(tw_attention_##type##_64_resident, AttentionArguments, ResidentAttention<T, 64>) \
  TW_KERNEL(tw_attention_##type##_128_resident, AttentionArguments,                          \
            ResidentAttention<T, kWidestResidentHead>)                                       \
  TW_KERNEL(tw_attention_##type##_256_streamed, AttentionArguments,                          \
            StreamedAttention<T, kStreamedSlice, Fetch::along_terms, Fetch::along_rows>)     \
  TW_KERNEL(tw_attention_##type##_64_gather, AttentionArguments,                             \
            StreamedAttention<T, kGatheredSlice, Fetch::gather, Fetch::gather>)
TW_FOR_EACH_TYPE(TW_ATTENTION_KERNELS)

}  // namespace tw::gpu
