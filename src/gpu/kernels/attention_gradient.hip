// Attention's backward pass. With P found again from the LSE, and dP = dO Vᵀ:
//
//   dS = P ⊙ (dP − delta)    dQ = scale · dS K    dK = scale · dSᵀ Q    dV = Pᵀ dO
//
// Each gradient has a launch of its own, so that no two tasks add to the same element. A task owns
// some rows of it. As in the forward pass, the other side streams past them, and dS is the last
// product's operand without leaving the registers.
#include "gpu/kernels/attention_task.h"

namespace tw::gpu {

struct OwnRows {
  const Heads& of;
  Address first;
  int count;

  TW_INLINE const Heads& tensor() const { return of; }
  TW_INLINE Address address(int i) const {
    return first + (i < count ? i : count - 1) * of.row_stride;
  }
};

// One head of one sequence, as a task meets it.
struct Visit {
  Sequence sequence;
  Index head;
  Zone zone;
  Interval own, streamed;
};

template <class T, int Rows, int Width, class Scorer, Fetch FactorFetch>
class AttentionGradientTask {
 public:
  TW_INLINE explicit AttentionGradientTask(const AttentionGradientArguments& a)
      : a_(a),
        task_(parked(SplitTask(a.pass, /*has_slices=*/false))),
        place_(parked(locate(a, task_.tile))) {}

  TW_INLINE void run() {
    if (own_rows(a_).empty()) return;
    if (a_.pass.merging) {
      for (Index split = 0; split < a_.pass.splits.value; ++split) add_partial(split);
    } else {
      Interval visits{
          0, a_.sequences_summed.value * a_.heads_summed.value * (a_.owns_queries ? 2 : 1)};
      if (a_.splits_visits()) visits = share_of(visits, task_.split, a_.pass.splits, 1);
      for (Index index = visits.begin; index < visits.end; ++index) add_visit(index);
    }
    saves_partials(a_.pass) ? save_partial() : finish();
  }

 private:
  using M = Mma<T>;
  using Scores = Scorer::Result;
  using Result = Sums<T, Width, kWaveRows>;
  using FactorTile = SharedTile<LeftOrder<T, Width>, Width, Rows / kPerChunk<T>, FactorFetch>;
  static constexpr int kColumns = Result::kColumns, kRun = Scores::kRun;
  static constexpr int kScores = Scores::kRuns * kRun, kSums = Result::kRuns * Result::kRun;
  static constexpr int kBand = LeftOrder<T, Rows>::kBand;
  static constexpr bool kResident = __is_same(Scorer, ResidentScores<T, Rows, Width>);
  // Whether two resident operands and the sums take half of the registers.
  static constexpr bool kCrowded = kResident && Width * kBytes<T> > 128;
  static_assert(kRun == Result::kRun && Width % Rows == 0 && kSplitUnit % Rows == 0);

  // For dV, dP is zero and delta is minus this, which keeps small weights above fp16's subnormals.
  static constexpr float kWeightScale = 256;

  struct Tiles {
    typename Scorer::Shared scores, gradients;
    FactorTile factor;
    // Of the task's queries, or of the block's.
    alignas(kChunkBytes) float binary_lse[kOwnRows], delta[kOwnRows], lse[kOwnRows],
        share[kOwnRows];
  };

  TW_INLINE static TilePlace locate(const AttentionGradientArguments& a, Index tile) {
    const Sequences& all = a.call.sequences;
    return {tile,
            a.tiles,
            all,
            a.owns_queries ? all.query_offsets : all.key_offsets,
            a.owns_queries ? all.query_rows : all.key_rows,
            1,
            a.owns_queries};
  }

  // Rows of the result, padding included.
  TW_INLINE Interval own_rows(const AttentionGradientArguments& a) const {
    const Sequence s = a.call.sequences.find<WaveMemory>(place_.sequence);
    return (a.owns_queries ? Interval{0, s.queries}.shifted(s.first_query)
                           : Interval{0, s.stored_keys}.shifted(s.first_key))
        .block(place_.block, kOwnRows);
  }

  TW_INLINE bool sums_bias() const {
    return a_.sum == GradientSum::kBiasTile || a_.sum == GradientSum::kBiasSum;
  }

  TW_INLINE int column(int j) const { return wave_index() * kWaveRows + fresh(Result::column(j)); }

  TW_INLINE Visit find_visit(const AttentionGradientArguments& a, Index index) const {
    const auto zone = static_cast<Zone>(a.owns_queries ? tw::take_digit(index, 2) : 1);
    const Index head = place_.head * a.heads_summed.value + take_digit(index, a.heads_summed);
    const Sequence sequence = a.call.sequences.find<WaveMemory>(place_.sequence + index);
    const Visibility visibility = a.call.visibility(sequence);
    const Interval own = Interval{0, a.owns_queries ? sequence.queries : sequence.keys}.block(
        place_.block, kOwnRows);
    Interval streamed =
        a.owns_queries ? visibility.keys_seen_by_any(zone, own) : visibility.viewers_of_any(own);
    if (own.empty()) streamed = {};
    if (a.sum == GradientSum::kBiasTile) {
      // The blocks line up with the tile's columns, so the first may start in an earlier sequence.
      const Interval tile = Interval{0, Width}.shifted(place_.slice * Width - sequence.first_key);
      streamed = streamed.within(tile);
      if (!streamed.empty())
        streamed.begin -= static_cast<unsigned>(streamed.begin - tile.begin) % Rows;
    }
    if (!a.splits_visits()) streamed = share_of(streamed, task_.split, a.pass.splits, kSplitUnit);
    return {sequence, head, zone, own, streamed};
  }

  TW_INLINE static Address row_of(const AttentionGradientArguments& a, const Visit& visit,
                                  const Heads& tensor, bool is_query, Index row) {
    Index kv_head = visit.head;
    take_digit(kv_head, a.group_heads);
    const Sequence& s = visit.sequence;
    return address_in(tensor, s.index, is_query ? visit.head : kv_head,
                      (is_query ? s.first_query : s.first_key) + row);
  }

  TW_INLINE BlockRanges<Rows> wave_blocks(const AttentionGradientArguments& a,
                                          const Visit& visit) const {
    const Visibility visibility = a.call.visibility(visit.sequence);
    const Interval own = visit.own.block(wave_index(), kWaveRows);
    const Interval by_any = a.owns_queries ? visibility.keys_seen_by_any(visit.zone, own)
                                           : visibility.viewers_of_any(own);
    const Interval by_all = a.owns_queries ? visibility.keys_seen_by_all(visit.zone, own)
                                           : visibility.viewers_of_all(own);
    const bool plain =
        !a.call.adjusts_scores() && a.call.dropout.threshold == 0 && own.size() == kWaveRows;
    return {visit.streamed, own.empty() ? Interval{} : by_any, plain ? by_all : Interval{}};
  }

  TW_INLINE void add_visit(Index index) {
    const AttentionGradientArguments& a = reread(a_);
    const Visit& visit = parked(find_visit(a, index));
    if (visit.streamed.empty()) return;
    const BlockRanges<Rows>& blocks = parked(wave_blocks(a, visit));
    const bool owns_queries = a.owns_queries, has_dp = a.sum != GradientSum::kWeights;
    const auto own = [&](const Heads& tensor) {
      return OwnRows{tensor, row_of(a, visit, tensor, owns_queries, visit.own.begin),
                     static_cast<int>(visit.own.size())};
    };
    const auto stream = [&](const Heads& tensor, Index first_column, Index width) {
      return StreamedRows{row_of(a, visit, tensor, !owns_queries, visit.streamed.begin) +
                              first_column * tensor.column_stride,
                          tensor.row_stride, tensor.column_stride, static_cast<int>(width),
                          visit.streamed.size()};
    };

    Tiles& tiles = shared<Tiles>();
    const OwnRows score_rows = own(a.own[0]), gradient_rows = own(a.own[1]);
    const StreamedRows streams[] = {stream(a.streamed[0], 0, a.streamed[0].width),
                                    stream(a.streamed[1], 0, a.streamed[1].width)};
    Scorer scorer(score_rows, streams[0], tiles.scores);
    Scorer gradient_scorer(gradient_rows, streams[1], tiles.gradients);
    const Index first_column = place_.slice * Width;
    FactorSource factor(
        stream(a.factor, first_column, clamp(a.factor.width - first_column, 0, Width)));
    Stage<T, FactorTile, FactorSource> factor_stage(factor);
    factor_stage.fetch(factor);
    const Interval queries = owns_queries ? visit.own : visit.streamed;
    const Address statistics = row_of(a, visit, a.statistics, true, queries.begin);
    const auto fetch_statistics = [&](Index first) {
      const unsigned last =
          uniform(static_cast<unsigned>(min(queries.size() - first, kOwnRows) - 1));
      const unsigned thread = fresh(thread_index());
      return load_global<Chunk>(statistics + kChunkBytes * first +
                                kChunkBytes * (thread < last ? thread : last));
    };
    Chunk next_statistics = fetch_statistics(0);

    for (unsigned block = 0; block < blocks.count; ++block) {
      Scores scores, gradients;
      barrier();
      if constexpr (kCrowded) {
        scorer.locate();
        gradient_scorer.locate();
        factor_stage.locate(factor);
      }
      factor_stage.commit(tiles.factor);
      next_statistics = fresh(next_statistics);  // Reusing its spare word would wait for the load.
      if (!owns_queries || block == 0)
        commit_statistics(as<RowStatistics>(next_statistics), has_dp);
      scorer.begin_block(score_rows, scores);
      // A load under a condition would make the multiplies wait for all of them.
      if (has_dp || kResident) gradient_scorer.begin_block(gradient_rows, gradients);
      factor.advance(Rows);
      factor_stage.fetch(factor);
      const bool moves_on = !owns_queries && block + 1 < blocks.count;
      next_statistics = fetch_statistics(moves_on ? (Index{block} + 1) * Rows : 0);
      keep_order();
      barrier();
      if (!blocks.is_seen(block)) continue;

      scorer.template finish_block<kCrowded>(scores);
      scores.finish_here();
      if (has_dp) gradient_scorer.template finish_block<kCrowded>(gradients);
      const Index first = visit.streamed.begin + Index{block} * Rows;
      if (!blocks.is_plain(block)) {
        differentiate_adjusted(scores, gradients, visit, first);
      } else if (owns_queries) {
        differentiate_plain<true>(scores, gradients);
      } else {
        differentiate_plain<false>(scores, gradients);
      }
      if (!kResident && sums_bias()) {
        add_to_bias(scores, static_cast<unsigned>(first + visit.sequence.first_key) % Width / Rows);
        continue;
      }
      result_.accumulate(tiles.factor, 0, [&](int j, unsigned run, int step) {
        return M::share(scores.template chunk<T::weights>(run, j), step);
      });
    }
  }

  TW_INLINE static void commit_statistics(const RowStatistics& row, bool has_dp) {
    const unsigned thread = fresh(thread_index());
    if (thread >= kOwnRows) return;
    Tiles& tiles = shared<Tiles>();
    store_shared(tiles.binary_lse + thread, row.lse * kLog2e);
    store_shared(tiles.lse + thread, row.lse);
    store_shared(tiles.share + thread, row.share);
    // weight() loses a NaN, so delta must carry it, as one that rounding keeps.
    const float delta = has_dp ? row.delta : -kWeightScale;
    store_shared(tiles.delta + thread,
                 __builtin_isunordered(row.lse, delta) ? __builtin_nanf("") : delta);
  }

  // Rounding may leave a large score far above its LSE.
  TW_INLINE static float weight(float exponent) {
    return __builtin_fminf(__builtin_fmaxf(exp2(exponent), 0), 1);
  }

  // A statistic for each score of one run, in column j.
  template <bool OwnsQueries>
  TW_INLINE void load_statistic(float (&to)[kRun], const float* table, int run, int j) const {
    if constexpr (OwnsQueries) {
      const float same = load_shared(table + wave_index() * kWaveRows + Result::column(j));
      TW_UNROLL for (float& each : to) each = same;
    } else {
      TW_UNROLL for (int i = 0; i < kRun; i += 4) {
        const Chunk four =
            load_shared(reinterpret_cast<const Chunk*>(table + Scores::first_row(run) + i));
        TW_UNROLL for (int n = 0; n < 4; ++n) to[i + n] = element<F32>(four, n);
      }
    }
  }

  // These two replace S by dS.
  template <bool OwnsQueries>
  TW_INLINE void differentiate_plain(Scores& scores, const Scores& gradients) const {
    const Tiles& tiles = shared<Tiles>();
    const float scale = a_.call.scale * kLog2e;
    TW_UNROLL for (int run = 0; run < Scores::kRuns; ++run) {
      TW_UNROLL for (int j = 0; j < kColumns; ++j) {
        float lse[kRun], delta[kRun];
        load_statistic<OwnsQueries>(lse, tiles.binary_lse, run, j);
        load_statistic<OwnsQueries>(delta, tiles.delta, run, j);
        TW_UNROLL for (int i = 0; i < kRun; ++i) {
          const int at = run * kRun + i;
          scores.set(at, j,
                     weight(__builtin_fmaf(scores.get(at, j), scale, -lse[i])) *
                         (gradients.get(at, j) - delta[i]));
        }
      }
    }
  }

  TW_INLINE void differentiate_adjusted(Scores& scores, const Scores& gradients, const Visit& visit,
                                        Index first) const {
    const AttentionGradientArguments& a = reread(a_);
    const AttentionCall& call = a.call;
    const Tiles& tiles = shared<Tiles>();
    const Visibility visibility = call.visibility(visit.sequence);
    const HeadTerms head = HeadTerms::of(call, visit.sequence.index, visit.head);
    const bool of_weights = a.sum == GradientSum::kWeights,
               of_products = a.sum == GradientSum::kScores;
    TW_UNROLL for (int j = 0; j < kColumns; ++j) {
      const int own = column(j), lane_row = fresh(Scores::first_row(0));
      const ScoreLine line{a.owns_queries, visit.own.begin + own, first + lane_row};
      const Interval seen = a.owns_queries ? visibility.keys_seen(visit.zone, line.own)
                                           : visibility.viewers(line.own);
      const MaskLine mask(call, visit.sequence, visit.head, head.slope, line,
                          line.own < visit.own.end ? seen.within(visit.streamed) : Interval{});
      const DropoutLine dropout(call.dropout, head, line);
      TW_UNROLL for (int run = 0; run < Scores::kRuns; ++run) {
        TW_UNROLL for (int part = 0; part < kRun; part += 4) {
          const int at = run * kRun + part, row = run * kBand + part;
          const auto statistic = [&](const float* table, int i) {
            return load_shared(table + (a.owns_queries ? own : lane_row + row + i));
          };
          float values[4], factors[4];
          TW_UNROLL for (int i = 0; i < 4; ++i) {
            const float kept =
                call.dropout.threshold == 0 || dropout.keeps(row + i) ? call.dropout.kept_scale : 0;
            const float delta = statistic(tiles.delta, i);
            values[i] = scores.get(at + i, j) * call.scale;
            factors[i] = (of_weights ? -delta * kept : gradients.get(at + i, j) * kept - delta) *
                         statistic(tiles.share, i);
          }
          mask.adjust(values, row,
                      [&](int i, float derivative) { factors[i] *= of_products ? derivative : 1; });
          TW_UNROLL for (int i = 0; i < 4; ++i) {
            const float p = weight((values[i] - statistic(tiles.lse, i)) * kLog2e);
            scores.set(at + i, j, values[i] == -kInfinity ? 0 : p * factors[i]);
          }
          keep_order();  // Or all the runs' values would be in registers at once.
        }
      }
    }
  }

  // `block` is the place of the scores in a tile of the bias. A sum over queries goes to row zero.
  TW_INLINE void add_to_bias(const Scores& scores, unsigned block) {
    const bool is_tile = a_.sum == GradientSum::kBiasTile;
    TW_UNROLL for (int j = 0; j < kColumns; ++j) {
      float sum = 0;
      TW_UNROLL for (int i = 0; i < kScores; ++i) sum += scores.get(i, j);
      result_.update(j, [&](int i, float before) {
        const float in_tile =
            block == static_cast<unsigned>(i / kScores) ? scores.get(i % kScores, j) : 0;
        return before + (is_tile ? in_tile : i == 0 ? sum : 0);
      });
    }
  }

  TW_INLINE Partial partial(Index split) const {
    return {a_.pass, task_.tile, split, attention_partial_bytes(Width)};
  }

  TW_INLINE void save_partial() const {
    const Partial to = partial(task_.split);
    TW_UNROLL for (int i = 0; i < kColumns * kSums; ++i) {
      to.set(i, result_.get(i % kSums, i / kSums));
    }
  }

  TW_INLINE void add_partial(Index split) {
    const Partial from = partial(split);
    TW_UNROLL for (int j = 0; j < kColumns; ++j) {
      result_.update(j, [&](int i, float sum) {
        if (i % 16 == 0) keep_order();  // Or all the loads would be in registers at once.
        return sum + from.get(j * kSums + i);
      });
    }
  }

  TW_INLINE void finish() {
    const AttentionGradientArguments& a = reread(a_);
    const Interval rows = own_rows(a);
    const float scale = sums_bias()                     ? 1
                        : a.sum == GradientSum::kScores ? a.call.scale
                                                        : 1 / kWeightScale;
    _Pragma("nounroll") for (int each = 0; each < kColumns * Result::kRuns; ++each) {
      const int j = each / Result::kRuns, run = each % Result::kRuns;
      float values[kRun] = {};
      result_.copy_run(run, j, values);
      if (a.sum == GradientSum::kBiasSum)
        values[0] = across_groups<T>(values[0], [](float x, float y) { return x + y; });
      TW_UNROLL for (float& value : values) value *= scale;
      const Index row = rows.begin + column(j),
                  first = place_.slice * Width + Result::first_row(run);
      const Run to{address_in(a.result, place_.sequence, place_.head, row, first),
                   a.result.column_stride,
                   row < rows.end ? static_cast<int>(clamp(a.columns - first, 0, kRun)) : 0,
                   a.result_in_chunks};
      with_type(a.result.dtype, [&]<class Element>(Element) {
        if (a.call.accumulate) to.add_to<Element>(values);
        to.store<Element>(values);
      });
    }
  }

  const AttentionGradientArguments& a_;
  Parked<SplitTask> task_;
  Parked<TilePlace> place_;
  Result result_;
};

// Two products' operands leave room for blocks half as long as the forward pass's narrow ones.
template <class T, int Width>
using ResidentGradient =
    AttentionGradientTask<T, kStepTerms<T>, Width, ResidentScores<T, kStepTerms<T>, Width>,
                          Fetch::along_rows>;

template <class T, int Width, Fetch How, Fetch FactorFetch>
using StreamedGradient = AttentionGradientTask<T, kStepTerms<T>, Width,
                                               StreamedScores<T, kStepTerms<T>, How>, FactorFetch>;

#define TW_GRADIENT_KERNEL(type, shape, ...) \
  TW_KERNEL(tw_attention_gradient_##type##_##shape, AttentionGradientArguments, __VA_ARGS__)
#define TW_GRADIENT_KERNELS(type, T)                                                      \
  TW_GRADIENT_KERNEL(                                                                     \
      type, 128_streamed,                                                                 \
      StreamedGradient<T, kStreamedGradientSlice, Fetch::along_terms, Fetch::along_rows>) \
  TW_GRADIENT_KERNEL(type, 64_gather,                                                     \
                     StreamedGradient<T, kGatheredSlice, Fetch::gather, Fetch::gather>)
TW_FOR_EACH_TYPE(TW_GRADIENT_KERNELS)
TW_GRADIENT_KERNEL(f16, 64_resident, ResidentGradient<F16, 64>)
TW_GRADIENT_KERNEL(bf16, 64_resident, ResidentGradient<Bf16, 64>)
#ifndef TW_FEW_REGISTERS  // These are the crowded ones.
TW_GRADIENT_KERNEL(f32, 64_resident, ResidentGradient<F32, 64>)
TW_GRADIENT_KERNEL(f16, 128_resident, ResidentGradient<F16, kWidestResidentHead>)
TW_GRADIENT_KERNEL(bf16, 128_resident, ResidentGradient<Bf16, kWidestResidentHead>)
#endif

}  // namespace tw::gpu
