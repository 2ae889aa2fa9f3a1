// Attention's backward pass. With D = dO·O − dLSE for each query, and P found again from the LSE:
//
//   dP = dO Vᵀ    dS = P ⊙ (dP − D)    dQ = scale · dS K    dK = scale · dSᵀ Q    dV = Pᵀ dO
//
// As in the forward pass, scores have a row for each key and a lane for each query. A chunk of
// queries is packed once; then each block of keys meets the chunk's panels in turn.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/row_statistics.h"
#include "cpu/kernels/score_lanes.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kMaxKeys = 96, kMinKeys = 12;  // In one block.
constexpr Index kKeyBudget = Index{1} << 13;   // The words that a block of k should take.
constexpr Index kKeyWords = Index{1} << 16;
constexpr Index kMaxQueries = 512;                // In one chunk.
constexpr Index kQueryBudget = Index{160} << 10;  // The words that a chunk should take.
constexpr Index kQueryWords = 5 * kPanelQueries * padded_step(kMaxHeadWidth);
constexpr Index kStep = kPanelQueries;  // Between the scores of two keys.
constexpr Index kScoreWords = (kMaxKeys + 2) * kStep;

struct GradientBuffers {
  ScoreLanes<kMaxQueries> lanes;
  alignas(kLineBytes) float lse[kMaxQueries], share[kMaxQueries], delta[kMaxQueries];
  // These hold S and dP, and then P and dS with their terms along the queries.
  alignas(kLineBytes) float weights[kScoreWords], gradients[kScoreWords];
  alignas(kLineBytes) float gradients_by_keys[kScoreWords], bias[kScoreWords];
  alignas(kLineBytes) float keys[kKeyWords], values[kKeyWords], keys_by_keys[kKeyWords];
  alignas(kLineBytes) float chunk[kQueryWords];
  alignas(kLineBytes) float sums[kKeySumWords];
};

// The terms of one product: sums[i][column] += Σ left(i, k) · right[k][column].
struct Product {
  const float* left;
  Index left_row_step, left_term_step;
  const float* right;
  Index right_step, right_strip_step;  // To the next term, and to the next kTileColumns columns.
  Index terms;
  float* sums;
  Index sum_step, sum_strip_step;
  bool add;
};

template <class Format, int Rows, int Vectors>
[[gnu::noinline]] void multiply_tile(const Product& p, Index row, Index strip) {
  const float* left = p.left + row * p.left_row_step;
  const Index row_step = p.left_row_step, term_step = p.left_term_step;
  Tile<Format, Rows, Vectors> tile;
  tile.accumulate(
      0, p.terms,
      [&](Index i, Index k) TW_INLINE_LAMBDA { return splat(left[i * row_step + k * term_step]); },
      Strip{p.right + strip * p.right_strip_step, p.right_step});
  tile.save(p.sums + row * p.sum_step + strip * p.sum_strip_step, p.sum_step, p.add);
}

template <class Format>
void multiply(const Product& p, Index rows, Index columns) {
  for (Index strip = 0; strip * kTileColumns < columns; ++strip) {
    with_strip_vectors(columns - strip * kTileColumns, [&](auto vectors) {
      for_each_row_tile(rows, [&](Index row, auto count) {
        multiply_tile<Format, count, vectors>(p, row, strip);
      });
    });
  }
}

// Packs a matrix with its terms along the rows, for a product with dS. What is not finite becomes
// zero: it has made dS NaN wherever it is visible, and must reach no further.
template <class Format>
void pack_factor(const Source& from, Index rows, Index width, float* to, Index step) {
  const Index words = words_for<Format>(rows), last_vector = (width - 1) / kLanes * kLanes;
  for (Index k = 0; k < words && width % kLanes != 0; ++k)
    store(to + k * step + last_vector, Vec{});
  pack<Format>(from.transposed(), width, rows, {to, 1, step});
  for (Index k = 0; k < words; ++k) {
    for (float* at = to + k * step; at < to + k * step + width; at += kLanes) {
      Bits bits = as_bits(load(at));
      constexpr std::uint32_t kHigh = Format::kTerms == 1 ? ~0U : 0xffff0000;
      bits = (bits & 0x7f800000U) == 0x7f800000U ? bits & ~kHigh : bits;
      if (Format::kTerms == 2) bits = (bits & 0x7f80U) == 0x7f80U ? bits & kHigh : bits;
      store(at, as_floats(bits));
    }
  }
}

// Where a sweep adds what it finds. Each is left out if it is null or false.
struct Goals {
  bool queries = false;       // dQ goes to its tensor.
  float* key_sums = nullptr;  // dK / scale and dV, side by side, from the sweep's first key on.
  // dS, with rows of `bias_step` words, from the sweep's first key and query on. Or, if it is
  // summed over the queries, the panels all add to the same lanes.
  float* bias_sums = nullptr;
  Index bias_step = 0;
  bool sums_queries = false;
};

template <class Format>
class Sweep {
 public:
  Sweep(const AttentionCall& call, const Sequence& sequence, const Goals& goals,
        GradientBuffers& buffers)
      : call_(call),
        sequence_(sequence),
        visibility_(call.visibility(sequence)),
        goals_(goals),
        buffers_(buffers),
        width_(call.q.width),
        value_width_(call.v.width),
        key_step_(padded_step(width_)),
        value_step_(padded_step(value_width_)) {}

  void run(Index head, const Interval& queries, const Interval& keys) {
    head_ = head;
    all_queries_ = queries;
    all_keys_ = keys;
    const Interval present = keys.within({0, sequence_.keys});
    Interval wanted = queries;
    if (!goals_.queries) {
      if (present.empty()) return;
      wanted = visibility_.viewers_of_any(present).within(queries);
      // Panels and blocks start at the same places in every task, so that no cut changes the bits.
      wanted.begin -= (wanted.begin - queries.begin) % kPanelQueries;
    }
    const Index chunk =
        clamp(kQueryBudget / panel_words(), 1, kMaxQueries / kPanelQueries) * kPanelQueries;
    const Index block =
        clamp(kKeyBudget / max(key_step_, value_step_) / kMinKeys * kMinKeys, kMinKeys, kMaxKeys);
    for (Index n = 0; !wanted.block(n, chunk).empty(); ++n) {
      load_queries(wanted.block(n, chunk));
      for (const Zone zone : {Zone::kSinks, Zone::kWindow}) {
        const Interval seen = visibility_.keys_seen_by_any(zone, chunk_).within(present);
        if (seen.empty()) continue;
        const Index origin = zone == Zone::kSinks ? 0 : call_.mask.sink_tokens;
        for (Index first = seen.begin - (seen.begin - origin) % block; first < seen.end;
             first += block) {
          load_keys({max(first, present.begin), min(first + block, seen.end)});
          for (Index lane = 0; lane < chunk_.size(); lane += kPanelQueries) meet(zone, lane);
        }
      }
      if (goals_.queries) store_query_gradients();
    }
  }

 private:
  // What a panel keeps: strips of Qᵀ, dOᵀ and dQᵀ, and rows of Q and dO.
  struct Panel {
    float *q_strips, *gradient_strips, *sum_strips, *q_rows, *gradient_rows;
  };
  Index panel_words() const { return kPanelQueries * (3 * key_step_ + 2 * value_step_); }
  Panel panel(Index lane) const {
    const Index q_words = kPanelQueries * key_step_, value_words = kPanelQueries * value_step_;
    float* first = buffers_.chunk + lane / kPanelQueries * panel_words();
    float* rows = first + 2 * q_words + value_words;
    return {first, first + q_words, first + q_words + value_words, rows, rows + q_words};
  }
  Index lanes(Index lane) const { return min(kPanelQueries, chunk_.size() - lane); }

  Destination query_rows(const Heads& tensor, Index lane) const {
    return matrix_at(tensor, sequence_.index, head_, sequence_.first_query + chunk_.begin + lane);
  }

  void load_queries(const Interval& queries) {
    chunk_ = queries;
    buffers_.lanes.start(call_, sequence_, {head_, head_ + 1}, queries);
    for (Index lane = 0; lane < round_up(queries.size(), kLanes); ++lane) {
      const RowStatistics row = lane < queries.size()
                                    ? row_statistics(call_, sequence_, head_, queries.begin + lane)
                                    : RowStatistics{};
      buffers_.lse[lane] = row.lse;
      buffers_.share[lane] = row.share;
      buffers_.delta[lane] = row.delta;
    }
    for (Index lane = 0; lane < queries.size(); lane += kPanelQueries) {
      const Panel to = panel(lane);
      const Source q = query_rows(call_.q, lane).source();
      const Source gradient = query_rows(call_.output_gradient, lane).source();
      const auto pack_lanes = [&](const Source& from, Index width, float* strips) {
        const Index words = words_for<Format>(width);
        clear_spare_lanes(strips, lanes(lane), words, words * kTileColumns);
        pack_strips<Format>(from, lanes(lane), width, strips, words * kTileColumns);
      };
      pack_lanes(q, width_, to.q_strips);
      pack_lanes(gradient, value_width_, to.gradient_strips);
      if (goals_.queries) clear(to.sum_strips, kPanelQueries * width_);
      if (!goals_.key_sums) continue;
      pack_factor<Format>(q, lanes(lane), width_, to.q_rows, key_step_);
      pack_factor<Format>(gradient, lanes(lane), value_width_, to.gradient_rows, value_step_);
    }
  }

  void load_keys(const Interval& keys) {
    block_ = keys;
    const auto rows = [&](const Heads& tensor) {
      return matrix_at(tensor, sequence_.index, call_.kv_head(head_),
                       sequence_.first_key + keys.begin)
          .source();
    };
    pack<Format>(rows(call_.k), keys.size(), width_, {buffers_.keys, key_step_, 1});
    pack<Format>(rows(call_.v), keys.size(), value_width_, {buffers_.values, value_step_, 1});
    if (goals_.queries)
      pack_factor<Format>(rows(call_.k), keys.size(), width_, buffers_.keys_by_keys, key_step_);
  }

  // The five products of one panel and the block. Keys count from the start of the block.
  void meet(Zone zone, Index lane) {
    const Interval queries = Interval{0, lanes(lane)}.shifted(chunk_.begin + lane);
    const auto in_block = [&](const Interval& some) {
      Interval keys = some.within(block_).shifted(-block_.begin);
      if (!keys.empty()) keys.begin -= keys.begin % Format::kTerms;
      return keys;
    };
    Interval keys = in_block(visibility_.keys_seen_by_any(zone, queries));
    if (call_.bias.data && !keys.empty()) {
      keys = in_block(pack_bias(call_, sequence_, {head_, head_ + 1}, queries, {0, queries.size()},
                                keys.shifted(block_.begin), buffers_.bias + keys.begin * kStep,
                                kStep));
    }
    if (keys.empty()) return;
    const Panel p = panel(lane);

    // A strip on the diagonal sees fewer keys than its panel.
    for (Index first = 0; first < queries.size(); first += kTileColumns) {
      const Interval strip = queries.block(first / kTileColumns, kTileColumns);
      Interval seen = in_block(visibility_.keys_seen_by_any(zone, strip)).within(keys);
      if (seen.empty()) seen = {keys.begin, keys.begin};
      const auto across_lanes = [&](const float* rows, Index step, const float* strips, Index width,
                                    float* to) {
        const Index words = words_for<Format>(width);
        multiply<Format>({rows + seen.begin * step, step, 1, strips + first * words, kTileColumns,
                          0, words, to + seen.begin * kStep + first, kStep, 0, false},
                         seen.size(), strip.size());
      };
      across_lanes(buffers_.keys, key_step_, p.q_strips, width_, buffers_.weights);
      across_lanes(buffers_.values, value_step_, p.gradient_strips, value_width_,
                   buffers_.gradients);
      const bool plain =
          !call_.adjusts_scores() && call_.dropout.threshold == 0 && strip.size() % kLanes == 0;
      const Interval by_all = visibility_.keys_seen_by_all(zone, strip).shifted(-block_.begin);
      for (Index key = keys.begin; key < keys.end; key += Format::kTerms) {
        const Interval word{key, key + Format::kTerms};
        const Interval vectors{first, first + strip.size()};
        if (plain && by_all.holds(word) && seen.holds(word)) {
          differentiate<true>(lane, vectors, key, seen);
        } else {
          differentiate<false>(lane, vectors, key, seen);
        }
      }
      if (!goals_.queries) continue;
      const Index word = seen.begin / Format::kTerms;
      multiply<Format>({buffers_.keys_by_keys + word * key_step_, 1, key_step_,
                        by_keys() + word * kStep + first, kStep, 0, words_for<Format>(seen.size()),
                        p.sum_strips + first * width_, kTileColumns, 0, true},
                       width_, strip.size());
    }
    if (!goals_.key_sums) return;
    const Index step = key_sum_words(width_, value_width_);
    float* sums = goals_.key_sums + (block_.begin + keys.begin - all_keys_.begin) * step;
    const auto add = [&](const float* scores, const float* rows, Index row_step, Index width,
                         float* to) {
      multiply<Format>({scores + keys.begin * kStep, kStep, 1, rows, row_step, kTileColumns,
                        words_for<Format>(queries.size()), to, step, kTileColumns, true},
                       keys.size(), width);
    };
    add(buffers_.gradients, p.q_rows, key_step_, width_, sums);
    add(buffers_.weights, p.gradient_rows, value_step_, value_width_, sums + round_up(width_, 16));
  }

  // dS, with its terms along the keys. Floats need no second copy.
  float* by_keys() const {
    return Format::kTerms == 1 ? buffers_.gradients : buffers_.gradients_by_keys;
  }

  // Turns S and dP into P and dS, for the keys of one word. Only the `seen` keys have products.
  template <bool Plain>
  TW_INLINE void differentiate(Index panel_lane, const Interval& vectors, Index first_key,
                               const Interval& seen) {
    for (Index i = vectors.begin; i < vectors.end; i += kLanes) {
      const Index lane = panel_lane + i;
      Vec gradients[Format::kTerms];
      unroll<Format::kTerms>([&](auto term) TW_INLINE_LAMBDA {
        const Index key = first_key + term, at = key * kStep + i;
        Vec weight{}, gradient{};
        if constexpr (Plain) {
          weight = weight_of(scaled(at), lane);
          gradient = weight * (load(buffers_.gradients + at) - load(buffers_.delta + lane));
        } else if (seen.holds({key, key + 1})) {
          differentiate_adjusted(lane, key, at, weight, gradient);
        }
        const Index bytes = 4 * key * kStep + i * size_of(Format::kDType);
        store_elements<Format::kDType>(reinterpret_cast<std::byte*>(buffers_.weights) + bytes,
                                       weight);
        store_elements<Format::kDType>(reinterpret_cast<std::byte*>(buffers_.gradients) + bytes,
                                       gradient);
        gradients[term] = gradient;
      });
      if (Format::kTerms > 1)
        store(by_keys() + first_key / Format::kTerms * kStep + i, Format::words(gradients));
    }
  }

  // Rounded, as it was for the LSE, and not fused with what follows.
  TW_INLINE Vec scaled(Index at) const {
    return in_register(load(buffers_.weights + at) * call_.scale);
  }

  // Rounding may leave a score above the LSE.
  TW_INLINE Vec weight_of(Vec score, Index lane) const {
    const Vec excess = score - load(buffers_.lse + lane);
    return exp_nonpositive(excess > 0 ? 0 : excess);
  }

  TW_INLINE void differentiate_adjusted(Index lane, Index key, Index at, Vec& weight,
                                        Vec& gradient) {
    const ScoreLanes<kMaxQueries>& lanes = buffers_.lanes;
    Vec derivative = splat(1), kept = splat(1);
    const Vec score = lanes.score(scaled(at), lane, lanes.key(visibility_, block_.begin + key),
                                  call_.bias.data ? buffers_.bias + at : nullptr, derivative);
    if (call_.dropout.threshold != 0)
      kept = lanes.if_kept(splat(call_.dropout.kept_scale), lane, block_.begin + key);
    weight = weight_of(score, lane) * load(buffers_.share + lane);
    gradient = weight * (load(buffers_.gradients + at) * kept - load(buffers_.delta + lane));
    if (goals_.bias_sums) {
      const Index query =
          goals_.sums_queries ? lane % kPanelQueries : chunk_.begin + lane - all_queries_.begin;
      float* sum =
          goals_.bias_sums + (block_.begin + key - all_keys_.begin) * goals_.bias_step + query;
      store(sum, load(sum) + (score == -kInfinity ? 0 : gradient));
    }
    weight = score == -kInfinity ? 0 : weight * kept;
    gradient = score == -kInfinity ? 0 : gradient * derivative;
  }

  void store_query_gradients() {
    for (Index lane = 0; lane < chunk_.size(); lane += kTileColumns) {
      float* sums = panel(lane).sum_strips + lane % kPanelQueries * width_;
      for (float* at = sums; at < sums + width_ * kTileColumns; at += kLanes)
        store(at, load(at) * call_.scale);
      unpack(sums, kTileColumns, width_, min(kTileColumns, chunk_.size() - lane),
             gradient_result(call_, query_rows(call_.q_gradient, lane)).transposed());
    }
  }

  const AttentionCall& call_;
  const Sequence& sequence_;
  Visibility visibility_;
  Goals goals_;
  GradientBuffers& buffers_;
  Index width_, value_width_, key_step_, value_step_;
  Index head_ = 0;
  Interval all_queries_, all_keys_, chunk_, block_;
};

void sweep(const AttentionCall& call, const Sequence& sequence, const Goals& goals,
           const Interval& heads, const Interval& queries, const Interval& keys,
           GradientBuffers& buffers) {
  with_format(call.k.dtype, [&]<class Format>(Format) {
    Sweep<Format> one(call, sequence, goals, buffers);
    for (Index head = heads.begin; head < heads.end; ++head) one.run(head, queries, keys);
  });
}

}  // namespace

void attention_gradient(const AttentionGradientTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<GradientBuffers>(scratch);
  const AttentionCall& call = task.call;
  const Index step = key_sum_words(call.k.width, call.v.width), keys = task.keys.size();
  float* sums = !task.of_keys ? nullptr : task.key_sums ? task.key_sums : buffers.sums;
  if (sums) clear(sums, keys * step);
  sweep(call, task.sequence, {.queries = task.of_queries, .key_sums = sums}, task.heads,
        task.queries, task.keys, buffers);
  if (!sums || keys == 0) return;

  const Index value_column = round_up(call.k.width, 16);
  for (float* row = sums; row < sums + keys * step; row += step) {
    for (float* at = row; at < row + value_column; at += kLanes) store(at, load(at) * call.scale);
  }
  const auto store_sums = [&](const float* from, const Heads& to) {
    const Destination rows =
        matrix_at(to, task.sequence.index, task.kv_head, task.sequence.first_key + task.keys.begin);
    unpack(from, step, keys, to.width, gradient_result(call, rows));
  };
  store_sums(sums, call.k_gradient);
  store_sums(sums + value_column, call.v_gradient);
}

void attention_bias_gradient(const BiasGradientTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<GradientBuffers>(scratch);
  const AttentionCall& call = task.call;
  // A packed sequence may start in the middle of a vector.
  constexpr Index kSumStep = kBiasTileQueries + kLineWords;
  static_assert(kBiasTileKeys * kSumStep <= kKeySumWords);
  const bool sums_queries = call.bias_gradient.row_stride == 0;
  clear(buffers.sums, task.columns.size() * kSumStep);
  for (Index index = task.sequences.begin; index < task.sequences.end; ++index) {
    const Sequence sequence = call.sequences.find<HostMemory>(index);
    const Interval queries = task.rows.shifted(-sequence.first_query).within({0, sequence.queries});
    const Index first_lane =
        sums_queries ? 0 : sequence.first_query + queries.begin - task.rows.begin;
    if (queries.empty()) continue;
    sweep(call, sequence,
          {.bias_sums = buffers.sums + first_lane,
           .bias_step = kSumStep,
           .sums_queries = sums_queries},
          task.heads, queries, task.columns.shifted(-sequence.first_key), buffers);
  }
  for (Index key = 0; sums_queries && key < task.columns.size(); ++key) {
    float* row = buffers.sums + key * kSumStep;
    for (Index lane = 1; lane < kPanelQueries; ++lane) row[0] += row[lane];
  }
  const Destination tile =
      matrix_at(call.bias_gradient, task.sequences.begin, task.heads.begin, task.rows.begin);
  unpack(buffers.sums, kSumStep, task.columns.size(), sums_queries ? 1 : task.rows.size(),
         gradient_result(call, tile.from(0, task.columns.begin)).transposed());
}

}  // namespace tw::cpu::TW_ISA
