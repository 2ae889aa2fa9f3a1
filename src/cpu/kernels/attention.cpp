// Fused attention with an online softmax.
//
// Queries lie across the vector lanes, so both products are transposed (Sᵀ = K Qᵀ, Oᵀ = Vᵀ Pᵀ) and
// the softmax needs no reduction across lanes. A block of keys is packed once, and then meets each
// strip of the task's queries in turn.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/online_softmax.h"
#include "cpu/kernels/prefetch.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kMaxKeys = 128;               // In one block.
constexpr Index kKeyWords = Index{1} << 17;   // For a block's keys, and again for its values.
constexpr Index kKeyBudget = Index{1} << 14;  // What they should take, to stay in the L2 cache.
constexpr Index kMinKeys = 24;
constexpr int kExpBatch = 4;

struct AttentionBuffers {
  PrefetchQueue upcoming;
  ScoreLanes<kAttentionRows> lanes;
  OnlineSoftmax<kAttentionRows> softmax;
  alignas(kLineBytes) float scores[(kMaxKeys + kExpBatch) * kTileColumns];
  alignas(kLineBytes) float bias[kMaxKeys * kTileColumns];
  alignas(kLineBytes) float rows[kAttentionRowWords];  // Strips of Qᵀ, then of Oᵀ.
  alignas(kLineBytes) float keys[kKeyWords], values[kKeyWords];
};

template <class Format>
class Attention {
 public:
  Attention(const AttentionTask& task, AttentionBuffers& buffers)
      : task_(task),
        call_(task.call),
        buffers_(buffers),
        visibility_(call_.visibility(task.sequence)),
        rows_(task.rows()),
        kv_head_(call_.kv_head(task.heads.begin)),
        value_width_(call_.v.width),
        q_words_(words_for<Format>(call_.q.width)),
        key_step_(padded_step(q_words_)),
        value_step_(padded_step(value_width_)) {}

  void run() {
    load_queries();
    const Index block = clamp(kKeyBudget / max(key_step_, value_step_) / 8 * 8, kMinKeys, kMaxKeys);
    for (const Zone zone : {Zone::kSinks, Zone::kWindow}) {
      // The blocks start at the same keys in every task, so that the bits do not depend on the cut.
      const Interval all = task_.keys(zone);
      const Interval seen = visibility_.keys_seen_by_any(zone, task_.queries).within(all);
      if (seen.empty()) continue;
      const Interval covered{all.begin, seen.end};
      for (Index n = (seen.begin - all.begin) / block; !covered.block(n, block).empty(); ++n) {
        load_keys(covered.block(n, block));
        queue_upcoming(covered.block(n + 1, block));
        for (Index row = 0; row < rows_; row += kTileColumns) attend_strip(zone, strip(row));
      }
    }
    for (Index row = 0; row < rows_; row += kTileColumns) finish(row);
    buffers_.softmax.write_lse(task_);
  }

 private:
  Interval strip(Index row) const { return {row, min(row + kTileColumns, rows_)}; }
  static Index in_strips(Index row, Index words) {
    return row / kTileColumns * kTileColumns * words + row % kTileColumns;
  }
  float* q_strip(Index row) const { return buffers_.rows + in_strips(row, q_words_); }
  float* output_strip(Index row) const {
    return q_strip(round_up(rows_, kTileColumns)) + in_strips(row, value_width_);
  }

  template <class Body>
  void for_each_part_of(const Heads& tensor, Index row, const Body& body) const {
    for_each_part(tensor, task_.heads, task_.queries, strip(row), body);
  }

  // Calls body(first key, keys, rows of k, rows of v) for runs of the keys.
  template <class Body>
  void for_each_run(const Interval& keys, const Body& body) const {
    for_each_page(call_.sequences, task_.sequence, keys, [&](Index key, Index count, KeyPlace at) {
      body(key, count, matrix_at(call_.k, at.sequence, kv_head_, at.row).source(),
           matrix_at(call_.v, at.sequence, kv_head_, at.row).source());
    });
  }

  void load_queries() {
    buffers_.lanes.start(call_, task_.sequence, task_.heads, task_.queries);
    buffers_.softmax.start(task_);
    clear_spare_lanes(q_strip(0), rows_, q_words_, q_words_ * kTileColumns);
    const Heads queries = call_.q.from(task_.sequence.index, task_.sequence.first_query);
    for (Index row = 0; row < rows_; row += kTileColumns) {
      for_each_part_of(queries, row, [&](Index lane, Index count, const Destination& q) {
        pack<Format>(q.source(), count, queries.width, {q_strip(row) + lane, 1, kTileColumns});
      });
    }
    clear(output_strip(0), round_up(rows_, kTileColumns) * value_width_);
  }

  void load_keys(const Interval& keys) {
    block_ = keys;
    values_checked_ = false;
    for_each_run(keys, [&](Index key, Index count, const Source& k, Source v) {
      Index row = key - keys.begin;
      pack<Format>(k, count, call_.k.width, {buffers_.keys + row * key_step_, key_step_, 1});
      if (row % Format::kTerms != 0) {  // A page ended in the middle of a pair.
        auto* halves = reinterpret_cast<std::byte*>(buffers_.values + row++ / 2 * value_step_) + 2;
        for (Index d = 0; d < value_width_; ++d) __builtin_memcpy(halves + 4 * d, v.at(0, d), 2);
        if (--count > 0) v = v.from(1, 0);
      }
      pack<Format>(v.transposed(), value_width_, count,
                   {buffers_.values + row / Format::kTerms * value_step_, 1, value_step_});
    });
  }

  // The next block of keys or, after the last, the output.
  void queue_upcoming(const Interval& keys) {
    PrefetchQueue& queue = buffers_.upcoming;
    queue.clear();
    for_each_run(keys, [&](Index /*key*/, Index count, const Source& k, const Source& v) {
      queue.add(k, count, call_.k.width);
      queue.add(v, count, value_width_);
    });
    for (Index row = 0; keys.empty() && row < rows_; row += kTileColumns) {
      for_each_part_of(task_.output, row, [&](Index, Index count, const Destination& output) {
        queue.add(output, count, value_width_);
      });
    }
  }

  bool values_are_finite() {
    if (values_checked_) return values_finite_;
    Vec zero{};  // Anything finite times zero is zero.
    for (Index k = 0; k < words_for<Format>(block_.size()); ++k) {
      float* row = buffers_.values + k * value_step_;
      for (Index d = value_width_; d % kLanes != 0; ++d) row[d] = 0;
      Vec row_zero{};
      for (Index d = 0; d < value_width_; d += kLanes) {
        row_zero = Format::multiply_add(row_zero, load(row + d), Vec{});
      }
      zero += row_zero;
    }
    values_checked_ = true;
    return values_finite_ = !any_lane(zero != 0);
  }

  // From the first to the last query of some rows, in whichever head.
  Interval queries_of(const Interval& rows) const {
    const Index first = rows.begin % task_.queries.size(), end = first + rows.size();
    return end > task_.queries.size() ? task_.queries
                                      : Interval{first, end}.shifted(task_.queries.begin);
  }

  // On the mask's edge, the halves of a wide strip each see fewer keys than the whole.
  void attend_strip(Zone zone, const Interval& rows) {
    const auto keys_seen = [&](const Interval& some) {
      return visibility_.keys_seen_by_any(zone, queries_of(some)).within(block_).size();
    };
    const Index keys = keys_seen(rows), half = kTileColumns / 2;
    if (keys == 0) return;
    const bool halves =
        kTileVectors >= 4 && rows.size() > half &&
        keys_seen(rows.block(0, half)) + keys_seen(rows.block(1, half)) <= 2 * keys - half;
    for (Index n = 0; n < (halves ? 2 : 1); ++n) {
      const Interval some = halves ? rows.block(n, half) : rows;
      with_strip_vectors(some.size(), [&](auto vectors) { attend<vectors>(zone, some); });
    }
  }

  // Keys count from the start of the block. Those outside `plain` may be hidden or adjusted.
  struct KeyRanges {
    Interval seen, plain;
  };

  // Also loads the rows' bias.
  KeyRanges visible_keys(Zone zone, const Interval& rows) {
    const Interval queries = queries_of(rows);
    const auto in_block = [&](const Interval& keys) {
      return keys.within(block_).shifted(-block_.begin);
    };
    Interval seen = in_block(visibility_.keys_seen_by_any(zone, queries));
    if (seen.empty()) return {};
    seen.begin -= seen.begin % Format::kTerms;
    if (call_.bias.data) {
      seen = in_block(pack_bias(call_, task_.sequence, task_.heads, task_.queries, rows,
                                seen.shifted(block_.begin),
                                buffers_.bias + seen.begin * kTileColumns, kTileColumns));
      if (seen.empty()) return {};
      seen.begin -= seen.begin % Format::kTerms;
    }
    if (call_.adjusts_scores()) return {seen, {}};
    return {seen, in_block(visibility_.keys_seen_by_all(zone, queries))};
  }

  template <int Vectors>
  void attend(Zone zone, const Interval& rows) {
    const Index row = rows.begin;
    const KeyRanges ranges = visible_keys(zone, rows);
    const Interval seen = ranges.seen;
    if (seen.empty()) return;

    Vec peak[Vectors], rescale[Vectors];
    unroll<Vectors>([&](auto j) { peak[j] = load(buffers_.softmax.peak + row + j * kLanes); });
    for_each_row_tile(seen.size(), [&](Index first, auto count) {
      const Interval keys = Interval{0, count}.shifted(seen.begin + first);
      const bool plain = ranges.plain.holds(keys);
      score<count, Vectors>(row, keys.begin, plain, peak);
      if (plain) return;
      const Index at = keys.begin * kTileColumns;
      buffers_.lanes.adjust(visibility_, keys.shifted(block_.begin), rows, buffers_.scores + at,
                            call_.bias.data ? buffers_.bias + at : nullptr, kTileColumns,
                            reinterpret_cast<float*>(peak));
    });
    unroll<Vectors>(
        [&](auto j) { rescale[j] = buffers_.softmax.raise(row + j * kLanes, peak[j]); });

    const bool hides_nan = !ranges.plain.holds({0, block_.size()}) && !values_are_finite();
    if (hides_nan) add_visible_values(rows, seen, peak, rescale);
    for (Index j = 0; j < Vectors; ++j) weigh(row, j * kLanes, seen, peak[j]);
    if (hides_nan) return;
    for_each_row_tile(value_width_, [&](Index d, auto width) {
      add_values<width, Vectors>(row, d, seen, rescale);
    });
  }

  // S = scale · K Qᵀ, for a few keys. If that is all there is to their scores, it raises the peaks.
  template <int Keys, int Vectors>
  [[gnu::noinline]] void score(Index row, Index key, bool plain, Vec (&peak)[Vectors]) {
    const float* keys = buffers_.keys + key * key_step_;
    const Index step = key_step_;

    Tile<Format, Keys, Vectors> tile;
    tile.accumulate(
        0, q_words_, [&](Index i, Index d) TW_INLINE_LAMBDA { return splat(keys[i * step + d]); },
        Strip{q_strip(row)});

    float* scores = buffers_.scores + key * kTileColumns;
    const float scale = scale_;
    Vec highest[Vectors];
    unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA { highest[j] = peak[j]; });
    tile.for_each([&](Index i, Index j, Vec dot) TW_INLINE_LAMBDA {
      store(scores + i * kTileColumns + j * kLanes, dot * scale);
      highest[j] = maximum(dot * scale, highest[j]);
    });
    if (plain) unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA { peak[j] = highest[j]; });
  }

  // Replaces a vector of lanes' scores by P = exp(S - peak), in the multiply's format.
  [[gnu::noinline]] void weigh(Index row, Index lane, Interval keys, Vec peak) {
    static_assert(kExpBatch % Format::kTerms == 0);
    float* scores = buffers_.scores + lane;
    for (Index key = keys.end; key < keys.end + kExpBatch - 1; ++key) {
      store(scores + key * kTileColumns, splat(-kInfinity));
    }
    const bool drops = call_.dropout.threshold != 0;
    Vec sum{};
    for (Index key = keys.begin; key < keys.end; key += kExpBatch) {
      Vec p[kExpBatch];
      unroll<kExpBatch>(
          [&](auto i) TW_INLINE_LAMBDA { p[i] = load(scores + (key + i) * kTileColumns) - peak; });
      exp_nonpositive(p);
      unroll<kExpBatch>([&](auto i) TW_INLINE_LAMBDA { sum += p[i]; });
      if (drops) [[unlikely]] {
        unroll<kExpBatch>([&](auto i) TW_INLINE_LAMBDA {
          p[i] = buffers_.lanes.if_kept(p[i], row + lane, block_.begin + key + i);
        });
      }
      unroll<kExpBatch / Format::kTerms>([&](auto i) TW_INLINE_LAMBDA {
        store(scores + (key / Format::kTerms + i) * kTileColumns,
              Format::words(p + i * Format::kTerms));
      });
    }
    float* total = buffers_.softmax.total + row + lane;
    store(total, load(total) + sum);
  }

  // Oᵀ = rescale · Oᵀ + Vᵀ Pᵀ, for a few columns of V.
  template <int Width, int Vectors>
  [[gnu::noinline]] void add_values(Index row, Index d, Interval keys,
                                    const Vec (&rescale)[Vectors]) {
    const Index first = keys.begin / Format::kTerms, end = words_for<Format>(keys.end);
    const Lines lines = buffers_.upcoming.take(end - first);

    // A long task's strips have left the L2 cache since the last block of keys.
    const float* next_q = q_strip(row + kTileColumns) + d * kTileColumns;
    float* strip = output_strip(row);
    for (Index word = 0; word < Width * kTileColumns; word += kLineWords) {
      prefetch(strip + d * kTileColumns, 4 * word);
      prefetch(next_q, 4 * word);
    }

    const float* values = buffers_.values + d;
    const Index step = value_step_;
    Tile<Format, Width, Vectors> tile;
    tile.accumulate(
        first, end, [&](Index i, Index k) TW_INLINE_LAMBDA { return splat(values[k * step + i]); },
        Strip{buffers_.scores}, lines);
    tile.for_each([&](Index i, Index j, Vec sum) TW_INLINE_LAMBDA {
      float* output = strip + (d + i) * kTileColumns + j * kLanes;
      store(output, load(output) * rescale[j] + sum);
    });
  }

  // The same when V holds a NaN or an infinity, which a hidden key's weight of zero would not stop.
  [[gnu::cold]] void add_visible_values(Interval rows, Interval keys, const Vec* peak,
                                        const Vec* rescale) {
    const Index row = rows.begin;
    for_each_run(keys.shifted(block_.begin), [&](Index first, Index count, Source,
                                                 const Source& v) {
      for (Index key = first - block_.begin, n = 0; n < count; ++key, ++n) {
        for (Index lane = 0; lane < rows.size(); lane += kLanes) {
          const Vec s = load(buffers_.scores + key * kTileColumns + lane);
          const Vec weight = buffers_.lanes.if_kept(exp_nonpositive(s - peak[lane / kLanes]),
                                                    row + lane, first + n);
          const Vec kept = key == keys.begin ? rescale[lane / kLanes] : splat(1);
          for (Index d = 0; d < value_width_; ++d) {
            const Vec term = s == -kInfinity ? Vec{} : weight * read_number(v.dtype, v.at(n, d));
            float* output = output_strip(row) + d * kTileColumns + lane;
            store(output, load(output) * kept + term);
          }
        }
      }
    });
  }

  void finish(Index row) {
    float* sums = output_strip(row);
    for (Index lane = 0; lane < strip(row).size(); lane += kLanes) {
      const Vec scale =
          buffers_.softmax.output_scale(call_, row + lane) * head_scale(call_.v_scale, kv_head_);
      for (Index at = lane; at < value_width_ * kTileColumns; at += kTileColumns) {
        store(sums + at, load(sums + at) * scale);
      }
    }
    for_each_part_of(task_.output, row, [&](Index lane, Index count, const Destination& output) {
      unpack(sums + lane, kTileColumns, value_width_, count, {output.transposed()});
    });
  }

  const AttentionTask& task_;
  const AttentionCall& call_;
  AttentionBuffers& buffers_;
  Visibility visibility_;
  Index rows_, kv_head_, value_width_, q_words_, key_step_, value_step_;
  float scale_ = call_.scale * head_scale(call_.k_scale, kv_head_);

  Interval block_;  // Of keys.
  bool values_checked_ = false, values_finite_ = false;
};

}  // namespace

void attention(const AttentionTask& task, std::byte* scratch) {
  with_format(task.call.k.dtype, [&]<class Format>(Format) {
    Attention<Format>(task, buffers_in<AttentionBuffers>(scratch)).run();
  });
}

}  // namespace tw::cpu::TW_ISA
