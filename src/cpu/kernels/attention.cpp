// Fused attention with an online softmax.
//
// Queries lie across the vector lanes, so both products are transposed (Sᵀ = K Qᵀ, Oᵀ = Vᵀ Pᵀ) and
// the softmax needs no reduction across lanes. A block of keys is packed once, and then meets each
// strip of the task's queries in turn.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/pack.h"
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
  alignas(kLineBytes) float scores[(kMaxKeys + kExpBatch) * kTileColumns];
  alignas(kLineBytes) float bias[kMaxKeys * kTileColumns];
  // For each row: the largest score so far, the sum of weights, and the end of its visible keys.
  alignas(kLineBytes) float peak[kAttentionRows], total[kAttentionRows];
  alignas(kLineBytes) Index key_end[kAttentionRows];
  alignas(kLineBytes) float rows[kAttentionRowWords];  // Strips of Qᵀ, then of Oᵀ.
  alignas(kLineBytes) float keys[kKeyWords], values[kKeyWords];
};

template <class Format>
class Attention {
 public:
  Attention(const AttentionTask& task, AttentionBuffers& buffers)
      : task_(task),
        buffers_(buffers),
        q_words_(words_for<Format>(task.width)),
        key_step_(padded_step(q_words_)),
        value_step_(padded_step(task.value_width)) {}

  void run() {
    const Index seen = load_queries();
    const Index block = clamp(kKeyBudget / max(key_step_, value_step_) / 8 * 8, kMinKeys, kMaxKeys);
    for (first_key_ = 0; first_key_ < seen; first_key_ += block) {
      load_keys(min(block, seen - first_key_));
      queue_upcoming(min(block, seen - first_key_ - keys_));
      for (Index row = 0; row < task_.rows; row += kTileColumns) {
        with_strip_vectors(task_.rows - row, [&](auto vectors) { attend<vectors>(row); });
      }
    }
    for (Index row = 0; row < task_.rows; row += kTileColumns) finish(row);
  }

 private:
  // The keys of the block that a strip works on. Those from `masked` on may be hidden or biased.
  struct KeyRange {
    Index begin, masked, end;
  };

  Index lanes(Index row) const { return min(kTileColumns, task_.rows - row); }
  float* q_strip(Index row) const { return buffers_.rows + row * q_words_; }
  float* output_strip(Index row) const {
    return q_strip(round_up(task_.rows, kTileColumns)) + row * task_.value_width;
  }

  // Calls body(first lane, lanes, matrix) over the parts of a strip that are evenly spaced.
  template <class Byte, class Body>
  void for_each_part(const HeadRows<Byte>& heads, Index row, const Body& body) const {
    for (Index lane = 0; lane < lanes(row);) {
      const Index position = task_.first_row + row + lane, query = position % task_.queries;
      StridedMatrix<Byte> part = heads.first_head.from(query, 0);
      part.data += position / task_.queries * heads.head_stride;
      Index count = lanes(row) - lane;
      if (task_.queries == 1) {
        part.row_stride = heads.head_stride;
      } else {
        count = min(count, task_.queries - query);
      }
      body(lane, count, part);
      lane += count;
    }
  }

  // Returns the end of the keys that any row sees.
  Index load_queries() {
    Index seen = 0, query = task_.first_row % task_.queries;
    for (Index row = 0; row < round_up(task_.rows, kLanes); ++row) {
      buffers_.peak[row] = -kInfinity;
      buffers_.total[row] = 0;
      buffers_.key_end[row] = row < task_.rows ? task_.visibility.end(query) : 0;
      seen = max(seen, buffers_.key_end[row]);
      if (++query == task_.queries) query = 0;
    }
    clear_spare_lanes(q_strip(0), task_.rows, q_words_, q_words_ * kTileColumns);
    for (Index row = 0; row < task_.rows; row += kTileColumns) {
      for_each_part(task_.q, row, [&](Index lane, Index count, const Source& q) {
        pack<Format>(q, count, task_.width, {q_strip(row) + lane, 1, kTileColumns});
      });
    }
    __builtin_memset(output_strip(0), 0,
                     4 * round_up(task_.rows, kTileColumns) * task_.value_width);
    return seen;
  }

  void load_keys(Index count) {
    keys_ = count;
    pack<Format>(task_.k.from(first_key_, 0), count, task_.width, {buffers_.keys, key_step_, 1});
    pack<Format>(task_.v.from(first_key_, 0).transposed(), task_.value_width, count,
                 {buffers_.values, 1, value_step_});
    values_checked_ = false;
  }

  // The next block of keys or, after the last, the output.
  void queue_upcoming(Index keys) {
    PrefetchQueue& queue = buffers_.upcoming;
    queue.clear();
    if (keys > 0) {
      queue.add(task_.k.from(first_key_ + keys_, 0), keys, task_.width);
      queue.add(task_.v.from(first_key_ + keys_, 0), keys, task_.value_width);
    }
    for (Index row = 0; keys == 0 && row < task_.rows; row += kTileColumns) {
      for_each_part(task_.output, row, [&](Index /*lane*/, Index count, const Destination& output) {
        queue.add(output, count, task_.value_width);
      });
    }
  }

  bool values_are_finite() {
    if (values_checked_) return values_finite_;
    Vec zero{};  // Anything finite times zero is zero.
    for (Index k = 0; k < words_for<Format>(keys_); ++k) {
      float* row = buffers_.values + k * value_step_;
      for (Index d = task_.value_width; d % kLanes != 0; ++d) row[d] = 0;
      Vec row_zero{};
      for (Index d = 0; d < task_.value_width; d += kLanes) {
        row_zero = Format::multiply_add(row_zero, load(row + d), Vec{});
      }
      zero += row_zero;
    }
    values_checked_ = true;
    return values_finite_ = !any_lane(zero != 0);
  }

  // Also loads the strip's bias, and each lane's count of visible keys.
  KeyRange visible_keys(Index row) {
    KeyRange range{0, keys_, 0};
    for (Index lane = 0; lane < lanes(row); ++lane) {
      const Index end = clamp(buffers_.key_end[row + lane] - first_key_, 0, keys_);
      lane_ends_[lane] = static_cast<float>(end);
      range.masked = min(range.masked, end);
      range.end = max(range.end, end);
    }
    if (!task_.bias.first_head.data || range.end == 0) return range;

    range.masked = 0;
    const Index last_vector = (lanes(row) - 1) / kLanes * kLanes;
    for (Index key = 0; key < range.end && lanes(row) % kLanes != 0; ++key) {
      store(buffers_.bias + key * kTileColumns + last_vector, splat(-kInfinity));
    }
    for_each_part(task_.bias, row, [&](Index lane, Index count, const Source& bias) {
      pack<Floats>(bias.from(0, first_key_), count, range.end,
                   {buffers_.bias + lane, 1, kTileColumns});
    });
    const auto is_seen = [&](Index key) {
      for (Index lane = 0; lane <= last_vector; lane += kLanes) {
        if (any_lane(load(buffers_.bias + key * kTileColumns + lane) != -kInfinity)) return true;
      }
      return false;
    };
    while (range.end > 0 && !is_seen(range.end - 1)) --range.end;
    while (range.begin < range.end && !is_seen(range.begin)) ++range.begin;
    range.begin -= range.begin % Format::kTerms;
    return range;
  }

  template <int Vectors>
  void attend(Index row) {
    const KeyRange range = visible_keys(row);
    if (range.begin == range.end) return;

    Vec peak[Vectors], rescale[Vectors];
    unroll<Vectors>([&](auto j) { peak[j] = load(buffers_.peak + row + j * kLanes); });
    for_each_row_tile(range.end - range.begin, [&](Index key, auto keys) {
      score<keys, Vectors>(row, range.begin + key, range.begin + key + keys > range.masked, peak);
    });
    unroll<Vectors>([&](auto j) {
      float* saved = buffers_.peak + row + j * kLanes;
      const Vec previous = load(saved);
      store(saved, peak[j]);
      // A row that has seen nothing yet would compute -inf - -inf.
      peak[j] = peak[j] == -kInfinity ? Vec{} : peak[j];
      rescale[j] = exp_nonpositive(previous - peak[j]);
    });

    const bool hides_nan = range.masked < keys_ && !values_are_finite();
    if (hides_nan) add_visible_values<Vectors>(row, range, peak, rescale);
    weigh<Vectors>(row, range, peak, rescale);
    if (hides_nan) return;
    for_each_row_tile(task_.value_width, [&](Index d, auto width) {
      add_values<width, Vectors>(row, d, range, rescale);
    });
  }

  // S = scale · K Qᵀ + bias, for a few keys, with hidden keys at minus infinity.
  template <int Keys, int Vectors>
  [[gnu::noinline]] void score(Index row, Index key, bool masked, Vec (&peak)[Vectors]) {
    const float* keys = buffers_.keys + key * key_step_;
    const Index step = key_step_;
    Tile<Format, Keys, Vectors> tile;
    tile.accumulate(
        0, q_words_, [&](Index i, Index d) TW_INLINE_LAMBDA { return splat(keys[i * step + d]); },
        Strip{q_strip(row)});

    float* scores = buffers_.scores + key * kTileColumns;
    const float scale = task_.scale;
    Vec highest[Vectors];
    unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA { highest[j] = peak[j]; });
    const auto keep = [&](Index i, Index j, Vec s) TW_INLINE_LAMBDA {
      store(scores + i * kTileColumns + j * kLanes, s);
      highest[j] = maximum(s, highest[j]);
    };
    if (masked) {
      const float* bias = task_.bias.first_head.data ? buffers_.bias + key * kTileColumns : nullptr;
      tile.for_each([&](Index i, Index j, Vec dot) TW_INLINE_LAMBDA {
        Vec added = bias ? load(bias + i * kTileColumns + j * kLanes) : Vec{};
        added = load(lane_ends_ + j * kLanes) > static_cast<float>(key + i) ? added : -kInfinity;
        keep(i, j, added == -kInfinity ? added : dot * scale + added);
      });
    } else {
      tile.for_each([&](Index i, Index j, Vec dot) TW_INLINE_LAMBDA { keep(i, j, dot * scale); });
    }
    unroll<Vectors>([&](auto j) TW_INLINE_LAMBDA { peak[j] = highest[j]; });
  }

  // Replaces the scores by P = exp(S - peak), in the multiply's format.
  template <int Vectors>
  [[gnu::noinline]] void weigh(Index row, KeyRange range, const Vec (&peak)[Vectors],
                               const Vec (&rescale)[Vectors]) {
    static_assert(kExpBatch % Format::kTerms == 0);
    for (Index j = 0; j < Vectors; ++j) {
      float* scores = buffers_.scores + j * kLanes;
      for (Index key = range.end; key < range.end + kExpBatch - 1; ++key) {
        store(scores + key * kTileColumns, splat(-kInfinity));
      }
      const Vec offset = peak[j];
      Vec sum{};
      for (Index key = range.begin; key < range.end; key += kExpBatch) {
        Vec p[kExpBatch];
        unroll<kExpBatch>([&](auto i) TW_INLINE_LAMBDA {
          p[i] = load(scores + (key + i) * kTileColumns) - offset;
        });
        exp_nonpositive(p);
        unroll<kExpBatch>([&](auto i) TW_INLINE_LAMBDA {
          sum += p[i];
          if (i % Format::kTerms != 0) return;
          store(scores + (key + i) / Format::kTerms * kTileColumns, Format::words(p + i));
        });
      }
      float* total = buffers_.total + row + j * kLanes;
      store(total, load(total) * rescale[j] + sum);
    }
  }

  // Oᵀ = rescale · Oᵀ + Vᵀ Pᵀ, for a few columns of V.
  template <int Width, int Vectors>
  [[gnu::noinline]] void add_values(Index row, Index d, KeyRange range,
                                    const Vec (&rescale)[Vectors]) {
    const Index first = range.begin / Format::kTerms, end = words_for<Format>(range.end);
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
  template <int Vectors>
  [[gnu::cold]] void add_visible_values(Index row, KeyRange range, const Vec (&peak)[Vectors],
                                        const Vec (&rescale)[Vectors]) {
    for (Index j = 0; j < Vectors; ++j) {
      float* output = output_strip(row) + j * kLanes;
      for (Index key = range.begin; key < range.end; ++key) {
        const Vec s = load(buffers_.scores + key * kTileColumns + j * kLanes);
        const Vec weight = exp_nonpositive(s - peak[j]);
        const Vec kept = key == range.begin ? rescale[j] : splat(1);
        for (Index d = 0; d < task_.value_width; ++d) {
          const float value = read_element(task_.v.dtype, task_.v.at(first_key_ + key, d));
          const Vec term = s == -kInfinity ? Vec{} : weight * value;
          store(output + d * kTileColumns, load(output + d * kTileColumns) * kept + term);
        }
      }
    }
  }

  void finish(Index row) {
    float* strip = output_strip(row);
    for (Index lane = 0; lane < lanes(row); lane += kLanes) {
      const Vec total = load(buffers_.total + row + lane);
      const Vec inverse = total == 0 ? Vec{} : 1 / total;
      for (Index at = lane; at < task_.value_width * kTileColumns; at += kTileColumns) {
        store(strip + at, load(strip + at) * inverse);
      }
    }
    for_each_part(task_.output, row, [&](Index lane, Index count, const Destination& output) {
      for (Index d = 0; d < task_.value_width; d += kBlockRows) {
        unpack(strip + d * kTileColumns + lane, kTileColumns,
               min(kBlockRows, task_.value_width - d), count, {output.from(0, d).transposed()});
      }
    });
    if (!task_.lse.first_head.data) return;
    for_each_part(task_.lse, row, [&](Index lane, Index count, const Destination& lse) {
      for (Index i = 0; i < count; ++i) {
        const Index at = row + lane + i;
        write_unaligned(lse.at(i, 0), buffers_.peak[at] + __builtin_logf(buffers_.total[at]));
      }
    });
  }

  const AttentionTask& task_;
  AttentionBuffers& buffers_;
  Index q_words_, key_step_, value_step_;

  // The current block of keys.
  Index first_key_ = 0, keys_ = 0;
  bool values_checked_ = false, values_finite_ = false;
  float lane_ends_[kTileColumns] = {};
};

}  // namespace

void attention(const AttentionTask& task, std::byte* scratch) {
  with_format(task.k.dtype, [&]<class Format>(Format) {
    Attention<Format>(task, buffers_in<AttentionBuffers>(scratch)).run();
  });
}

}  // namespace tw::cpu::TW_ISA
