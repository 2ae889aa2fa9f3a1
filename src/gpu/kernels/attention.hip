// Fused attention with an online softmax.
//
// Both products are transposed (Sᵀ = K Qᵀ, Oᵀ = Vᵀ Pᵀ), so a lane holds the scores and outputs of
// its own queries, and its weights are the second product's operand without leaving the registers.
// A task computes Width columns of the output; a wider head takes several, which repeat the scores.
#include "gpu/kernels/attention_task.h"
#include "gpu/kernels/cache_codecs.h"

namespace tw::gpu {

struct TaskPlace {
  SplitTask task;
  Sequence sequence;
  Index kv_head = 0, first_row = 0;
  int rows = 0, first_column = 0;

  TW_INLINE TaskPlace(const AttentionArguments& a, int width) : task(a.pass, /*has_slices=*/false) {
    const Sequences& all = a.call.sequences;
    const TilePlace place(task.tile, a.tiles, all, all.query_offsets, all.query_rows,
                          a.group_heads.value, /*backwards=*/true);
    sequence = all.find<WaveMemory>(place.sequence);
    kv_head = place.head;
    first_row = place.block * kOwnRows;
    rows = static_cast<int>(clamp(sequence.queries * a.group_heads.value - first_row, 0, kOwnRows));
    first_column = static_cast<int>(place.slice) * width;
  }
};

// A task's rows: the queries of the heads that share one key head. Rows past the end repeat the
// last, and reach no output.
struct QueryRows {
  const AttentionArguments& a;
  Parked<TaskPlace> at;
  int count = at.rows;

  struct Place {
    Index head, query;
  };
  TW_INLINE Place place(int i) const {
    Index row = at.first_row + (i < count ? i : count - 1);
    const Index head = at.kv_head * a.group_heads.value + take_digit(row, a.group_heads);
    return {head, row};
  }
  TW_INLINE Interval queries(int first_row, int rows) const {
    return {place(first_row).query, place(first_row + rows - 1).query + 1};
  }

  TW_INLINE Address address(const Heads& in, int i) const {
    const auto [head, query] = place(i);
    return address_in(in, at.sequence.index, head, at.sequence.first_query + query);
  }
  // Scalar registers are scarce.
  TW_INLINE const Heads& tensor() const { return reread(a).call.q; }
  TW_INLINE Address address(int i) const { return address(tensor(), i); }
};

template <class T, int Keys, int Width, class Scorer, Fetch ValueFetch,
          class ValueCodec = PlainCodec<T, ValueFetch>>
class AttentionTask {
 public:
  TW_INLINE explicit AttentionTask(const AttentionArguments& a)
      : a_(a), at_(parked(TaskPlace(a, Width))) {
    TW_UNROLL for (float& peak : peak_) peak = -kInfinity;
  }

  TW_INLINE void run() {
    if (rows_.count == 0) return;
    if (a_.pass.merging) {
      for (Index split = 0; split < a_.pass.splits.value; ++split) add_partial(split);
    } else {
      share_head_terms();
      _Pragma("nounroll") for (int zone = 0; zone < 2; ++zone) attend(static_cast<Zone>(zone));
    }
    if (saves_partials(a_.pass)) return save_partial();
    TW_UNROLL for (int j = 0; j < kQueries; ++j) finish(j);
  }

 private:
  using M = Mma<T>;
  using Scores = Scorer::Result;
  using Output = Sums<T, Width, kWaveRows>;
  using ValueTile = SharedTile<LeftOrder<T, Width>, Width, Keys / kPerChunk<T>, ValueFetch>;
  static constexpr int kQueries = Output::kColumns;  // Of one lane.
  static constexpr int kOutputs = Output::kRuns * Output::kRun;
  static constexpr int kBand = LeftOrder<T, Keys>::kBand;
  // Such sums leave no registers to skip a block, or to fetch values during the softmax.
  static constexpr bool kWide = Width > kWidestResidentHead;
  // These leave none to keep the values' addresses.
  static constexpr bool kCrowded = Width * kBytes<T> > 256;
  static_assert(kSplitUnit % Keys == 0 && kQueries <= 2);

  struct Tables {
    Chunk head_terms[kOwnRows];
    PageRing key_pages, value_pages;
  };

  TW_INLINE int row(int j) const { return wave_row_ + fresh(Output::column(j)); }

  // An FP8 cache has a scale for each head.
  TW_INLINE float with_cache_scale(float factor, const Heads& scales) const {
    if (__is_same(ValueCodec, PlainCodec<T, ValueFetch>) || !scales.data) return factor;
    return factor * load_global<float>(address_in(scales, 0, at_.kv_head));
  }
  TW_INLINE float score_scale(const AttentionCall& call) const {
    return with_cache_scale(call.scale, call.k_scale);
  }

  // Where it keeps their order, the scale is left out of the scores and folded into the exponent.
  TW_INLINE bool scales_scores() const {
    return a_.call.adjusts_scores() || !(score_scale(a_.call) > 0x1p-60F);
  }

  TW_INLINE void share_head_terms() const {
    const bool needed = a_.call.alibi_slopes.data || a_.call.dropout.threshold != 0;
    if (thread_index() >= kOwnRows || !needed) return;
    const HeadTerms terms =
        HeadTerms::of(a_.call, at_.sequence.index, rows_.place(thread_index()).head);
    store_shared(shared<Tables>().head_terms + thread_index(), as<Chunk>(terms));
  }
  TW_INLINE HeadTerms head_terms(int j) const {
    return as<HeadTerms>(load_shared(shared<Tables>().head_terms + row(j)));
  }

  // Fills half of each ring, from this far into the keys.
  TW_INLINE void find_pages(const Interval& keys, Index position) const {
    const unsigned thread = fresh(thread_index());
    if (thread >= kPageRing / 2) return;
    const KeyPlace place = a_.call.sequences.find_in_pages<LaneMemory>(
        at_.sequence.index, min(keys.begin + position + thread, keys.end - 1), a_.page_size);
    const auto offset = [&](const Heads& in) {
      return place.sequence * in.sequence_stride + place.row * in.row_stride;
    };
    const unsigned at = static_cast<unsigned>(position) % kPageRing + thread;
    store_shared(shared<Tables>().key_pages.offsets + at, offset(a_.call.k));
    store_shared(shared<Tables>().value_pages.offsets + at, offset(a_.call.v));
  }

  TW_INLINE StreamedRows stream(const Heads& in, const Interval& keys, int first_column, int width,
                                const PageRing& ring) const {
    const bool paged = a_.call.sequences.block_table.data != nullptr;
    const Sequence& sequence = at_.sequence;
    return {address_in(in, paged ? 0 : sequence.index, at_.kv_head,
                       paged ? 0 : sequence.first_key + keys.begin, first_column),
            paged ? 0 : in.row_stride,
            in.column_stride,
            width,
            keys.size(),
            &ring,
            paged};
  }

  TW_INLINE void attend(Zone zone) {
    const AttentionCall& call = reread(a_).call;
    const Visibility visibility = call.visibility(at_.sequence);
    const Interval& keys =
        parked(share_of(visibility.keys_seen_by_any(zone, rows_.queries(0, kOwnRows)),
                        at_.task.split, a_.pass.splits, kSplitUnit));
    if (keys.empty()) return;
    const Interval queries = rows_.queries(wave_row_, kWaveRows);
    const auto& blocks = parked(BlockRanges<Keys>(
        keys, wave_row_ < rows_.count ? visibility.keys_seen_by_any(zone, queries) : Interval{},
        scales_scores() ? Interval{} : visibility.keys_seen_by_all(zone, queries)));
    const bool paged = call.sequences.block_table.data != nullptr,
               drops = call.dropout.threshold != 0;
    if (paged) {
      find_pages(keys, 0);
      barrier();
    }

    auto& value_tile = shared<ValueTile>();
    const Tables& tables = shared<Tables>();
    Scorer scorer(rows_, parked(stream(call.k, keys, 0, call.k.width, tables.key_pages)),
                  shared<typename Scorer::Shared>(), typename Scorer::Codec{call.k.dtype});
    FactorSource values(stream(call.v, keys, at_.first_column,
                               static_cast<int>(min(call.v.width - at_.first_column, Width)),
                               tables.value_pages));
    Stage<T, ValueTile, FactorSource, ValueCodec> value_stage(values, ValueCodec{call.v.dtype});
    value_stage.fetch(values);

    for (unsigned block = 0; block < blocks.count; ++block) {
      if (paged && block % (kPageRing / 2 / Keys) == 0)
        find_pages(keys, Index{block} * Keys + kPageRing / 2);
      Scores scores;
      barrier();
      if (kCrowded) value_stage.locate(values);
      value_stage.commit(value_tile);
      scorer.begin_block(rows_, scores);
      values.advance(Keys);
      if (!kWide) value_stage.fetch(values);
      keep_order();
      barrier();
      if (!kWide && !blocks.is_seen(block)) continue;

      scorer.finish_block(scores);
      const Index first_key = keys.begin + Index{block} * Keys;
      scores.finish_here();
      if (!blocks.is_plain(block)) {
        mask(scores, zone, first_key, keys.end);
        scores.finish_here();
      }
      follow_peaks(scores);
      TW_UNROLL for (int j = 0; j < kQueries; ++j) weigh(scores, j);
      scores.finish_here();
      if (drops) {
        drop(scores, first_key);
        scores.finish_here();
      }
      if (kWide) {
        value_stage.locate(values);
        value_stage.fetch(values);
      }
      output_.accumulate(value_tile, 0, [&](int j, unsigned run, int step) {
        return M::share(scores.template chunk<T::weights>(run, j), step);
      });
    }
  }

  TW_INLINE void mask(Scores& scores, Zone zone, Index first_key, Index end) const {
    const AttentionCall& call = reread(a_).call;
    const float scale = scales_scores() ? score_scale(call) : 1;
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      const auto [head, query] = rows_.place(row(j));
      const MaskLine line(call, at_.sequence, head,
                          call.alibi_slopes.data ? head_terms(j).slope : 0,
                          {true, query, first_key + fresh(Scores::first_row(0))},
                          call.visibility(at_.sequence).keys_seen(zone, query).within({0, end}));
      TW_UNROLL for (int run = 0; run < Scores::kRuns; ++run) {
        float values[Scores::kRun];
        TW_UNROLL for (int i = 0; i < Scores::kRun; ++i) {
          values[i] = scores.get(run * Scores::kRun + i, j) * scale;
        }
        line.adjust(values, run * kBand, [](int, float) {});
        TW_UNROLL for (int i = 0; i < Scores::kRun; ++i) {
          scores.set(run * Scores::kRun + i, j, values[i]);
        }
      }
    }
  }

  TW_INLINE void drop(Scores& weights, Index first_key) const {
    TW_UNROLL for (int j = 0; j < kQueries; ++j) {
      const DropoutLine line(
          a_.call.dropout, head_terms(j),
          {true, rows_.place(row(j)).query, first_key + fresh(Scores::first_row(0))});
      weights.update(j, [&](int i, float weight) {
        return line.keeps(i / Scores::kRun * kBand + i % Scores::kRun) ? weight : 0;
      });
    }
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
      const float peak = across_groups<T>(highest[j], larger);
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
    total_[j] = fresh(total_[j]);  // Summed after dropout, it would need a copy of the weights.
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, at_.task.tile, split, attention_partial_bytes(Width)};
  }

  TW_INLINE void save_partial() const {
    const Partial to = partial(at_.task.split);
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

  // The sink logit is a last score, which has no value.
  TW_INLINE void finish(int j) {
    const AttentionCall& call = reread(a_).call;
    const float of_keys = across_groups<T>(total_[j], [](float x, float y) { return x + y; });
    if (row(j) >= rows_.count) return;
    float peak = scales_scores() ? peak_[j] : peak_[j] * score_scale(call), total = of_keys,
          rescale = 1;
    const float logit = call.sink_logits.data
                            ? load_float(call.sink_logits, 0, rows_.place(row(j)).head)
                            : -kInfinity;
    if (logit != -kInfinity) {
      const float highest = __builtin_fmaxf(peak, logit);
      rescale = exp2((peak - highest) * kLog2e);
      total = total * rescale + exp2((logit - highest) * kLog2e);
      peak = highest;
    }
    const float scale = with_cache_scale(rescale * call.dropout.kept_scale / total, call.v_scale);
    output_.update_vectors(j, [&](auto sums) { return of_keys == 0 ? 0 : sums * scale; });
    const Index stride = call.output.column_stride;
    output_.store(j, rows_.address(call.output, row(j)) + at_.first_column * stride, stride,
                  a_.output_in_chunks, call.v.width - at_.first_column);
    if (!call.lse.data || at_.first_column != 0 || M::group() != 0) return;
    store_global(rows_.address(call.lse, row(j)), peak + log2(total) * (1 / kLog2e));
  }

  const AttentionArguments& a_;
  Parked<TaskPlace> at_;
  QueryRows rows_{a_, at_};
  int wave_row_ = wave_index() * kWaveRows;
  float exponent_scale_ = scales_scores() ? kLog2e : kLog2e * score_scale(a_.call);
  Output output_;
  float peak_[kQueries];
  float shift_[kQueries] = {};  // Minus the peak; but zero at first, to avoid -inf - -inf.
  float total_[kQueries] = {};  // Of this lane's keys only.
};

template <class T, int Width>
using ResidentAttention =
    AttentionTask<T, kResidentRows<T, Width>, Width,
                  ResidentScores<T, kResidentRows<T, Width>, Width>, Fetch::along_rows>;

template <class T, int Keys = kResidentRows<T, kWidestResidentHead>>
using Fp8Attention = AttentionTask<T, Keys, kWidestResidentHead,
                                   ResidentScores<T, Keys, kWidestResidentHead, Fp8Cache<T>>,
                                   Fetch::along_rows, Fp8Cache<T>>;

template <class T>
using StreamedAttention =
    AttentionTask<T, kStepTerms<T>, kStreamedSlice,
                  StreamedScores<T, kStepTerms<T>, Fetch::along_terms>, Fetch::along_rows>;

template <class T>
using GatheredAttention =
    AttentionTask<T, kStepTerms<T>, kGatheredSlice,
                  StreamedScores<T, kStepTerms<T>, Fetch::gather, AnyCache<T>>, Fetch::gather,
                  AnyCache<T>>;

#define TW_ATTENTION_KERNELS(type, T)                                                        \
  TW_KERNEL(tw_attention_##type##_64_resident, AttentionArguments, ResidentAttention<T, 64>) \
  TW_KERNEL(tw_attention_##type##_128_resident, AttentionArguments,                          \
            ResidentAttention<T, kWidestResidentHead>)                                       \
  TW_KERNEL(tw_attention_##type##_256_streamed, AttentionArguments, StreamedAttention<T>)    \
  TW_KERNEL(tw_attention_##type##_64_gather, AttentionArguments, GatheredAttention<T>)
TW_FOR_EACH_TYPE(TW_ATTENTION_KERNELS)
TW_KERNEL(tw_attention_f16_128_fp8, AttentionArguments, Fp8Attention<F16>)
TW_KERNEL(tw_attention_bf16_128_fp8, AttentionArguments, Fp8Attention<Bf16>)

}  // namespace tw::gpu
