// Attention for a few queries, where memory sets the pace.
//
// Keys and values are read where they lie, once, for all heads together, which is their order in
// memory. So here a head's width lies across the lanes of both products.
#include "cpu/kernels/codes.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/online_softmax.h"
#include "cpu/kernels/prefetch.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kMaxKeys = 64, kMinKeys = 8;  // In one block.
constexpr Index kBlockBytes = 64 << 10;       // Of its keys, which wait in the L2 cache.
constexpr Index kStep = kDecodeRows;          // Between the scores of two keys.

struct DecodeBuffers {
  PrefetchQueue upcoming;
  ScoreLanes<kDecodeRows> lanes;
  OnlineSoftmax<kDecodeRows> softmax;
  alignas(kLineBytes) float scores[(kMaxKeys + kTileVectors) * kStep];
  alignas(kLineBytes) float weights[kMaxKeys * kStep], bias[kMaxKeys * kStep], rescale[kDecodeRows];
  alignas(kLineBytes) float scales[kDecodeRows];                // Of each row's scores.
  alignas(kLineBytes) Vec products[kTileVectors][kDecodeRows];  // Each sums to a score.
  alignas(kLineBytes) float q[kDecodeRowWords], outputs[kDecodeRowWords];
};

// Lane i of the result is the sum of the lanes of vectors[i].
template <int Count = kLanes>
TW_INLINE Vec sum_each(const Vec* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    Vec low = sum_each<Count / 2>(vectors), high = sum_each<Count / 2>(vectors + Count / 2);
    interleave<(Count <= 4 ? 4 : Count), Count / 2>(low, high);
    return low + high;
  }
}

// A row of a head, as whole vectors. The last overlaps the one before if the width is ragged.
struct RowVectors {
  Index width, count = ceil_div(width, kLanes);

  TW_INLINE Index start(Index vector) const { return min(vector * kLanes, width - kLanes); }
  TW_INLINE Index words() const { return count * kLanes; }
};

// A reader, as in codes.h, for a cache of a float type.
template <DType T>
struct FloatReader {
  static constexpr float kGain = 1;
  static constexpr Index kBytes = size_of(T);
  TW_INLINE static Vec vector(const std::byte* run, Index i) {
    return load_elements<T>(run + i * kBytes);
  }
};

template <class Reader>
class Decode {
 public:
  Decode(const AttentionTask& task, DecodeBuffers& buffers, Reader reader = {})
      : reader_(reader),
        task_(task),
        call_(task.call),
        buffers_(buffers),
        visibility_(call_.visibility(task.sequence)),
        rows_(task.rows()),
        group_rows_(call_.group_heads * task.queries.size()),
        first_kv_head_(call_.kv_head(task.heads.begin)),
        kv_heads_(call_.kv_head(task.heads.size())),
        key_{call_.k.width},
        value_{call_.v.width} {}

  void run() {
    load_queries();
    // By the call's heads and not the task's, so that the bits do not depend on the cut.
    const Index heads = min(call_.kv_head(call_.heads), ceil_div(kDecodeRows, group_rows_));
    const Index key_bytes = heads * max(key_.width, value_.width) * Reader::kBytes;
    const Index block = clamp(kBlockBytes / key_bytes / kMinKeys * kMinKeys, kMinKeys, kMaxKeys);
    for (const Zone zone : {Zone::kSinks, Zone::kWindow}) {
      const Interval all = task_.keys(zone);
      for (Index n = 0; !all.block(n, block).empty(); ++n) {
        attend(zone, all.block(n, block), all.block(n + 1, block));
      }
    }
    finish();
  }

 private:
  template <class Body>
  void for_each_part_of(const Heads& tensor, const Body& body) const {
    for_each_part(tensor, task_.heads, task_.queries, {0, rows_}, body);
  }

  float gain(const Heads& scales, Index row) const {
    if (!scales.data) return Reader::kGain;
    return head_scale(scales, first_kv_head_ + row / group_rows_) * Reader::kGain;
  }

  // Where two vectors overlap, the second has zeros.
  void load_queries() {
    buffers_.lanes.start(call_, task_.sequence, task_.heads, task_.queries);
    buffers_.softmax.start(task_);
    const Index whole = key_.width / kLanes * kLanes, rest = key_.width - whole,
                step = key_.words();
    clear(buffers_.q, rows_ * step);
    clear(buffers_.outputs, rows_ * value_.words());
    for (Index row = 0; row < round_up(rows_, kLanes); ++row) {
      buffers_.scales[row] = row < rows_ ? call_.scale * gain(call_.k_scale, row) : 0;
    }
    for (auto& products : buffers_.products) {
      for (Index row = rows_; row % kLanes != 0; ++row) products[row] = Vec{};
    }
    for_each_part_of(call_.q.from(task_.sequence.index, task_.sequence.first_query),
                     [&](Index row, Index count, const Destination& q) {
                       float* to = buffers_.q + row * step;
                       pack<Floats>(q.source(), count, whole, {to, step, 1});
                       if (rest == 0) return;
                       pack<Floats>(q.from(0, whole).source(), count, rest,
                                    {to + step - rest, step, 1});
                     });
  }

  // Lists the keys' rows in the first of the task's heads. The last is repeated to fill a tile.
  void find_rows(const Heads& tensor, const Interval& keys, const std::byte** rows) const {
    for_each_page(call_.sequences, task_.sequence, keys, [&](Index key, Index count, KeyPlace at) {
      for (Index i = 0; i < count; ++i) {
        rows[key - keys.begin + i] = tensor.at(at.sequence, first_kv_head_, at.row + i);
      }
    });
    for (Index i = keys.size(); i % kTileVectors != 0; ++i) rows[i] = rows[i - 1];
  }

  // For the next `calls` tiles to fetch.
  void queue_rows(const Heads& tensor, const Interval& keys, Index calls) {
    PrefetchQueue& queue = buffers_.upcoming;
    queue.clear();
    for_each_page(call_.sequences, task_.sequence, keys,
                  [&](Index /*key*/, Index count, KeyPlace at) {
                    const std::byte* first = tensor.at(at.sequence, first_kv_head_, at.row);
                    const bool by_key = tensor.head_stride < tensor.row_stride;
                    const Index outer = by_key ? tensor.row_stride : tensor.head_stride;
                    const Index inner = by_key ? tensor.head_stride : tensor.row_stride;
                    for (Index i = 0; i < (by_key ? count : kv_heads_); ++i) {
                      queue.add(Source{first + i * outer, tensor.dtype, inner, Reader::kBytes},
                                by_key ? kv_heads_ : count, tensor.width);
                    }
                  });
    queue.pace(calls);
  }

  void attend(Zone zone, Interval keys, const Interval& next_keys) {
    const float* bias = nullptr;
    if (call_.bias.data) {
      const Index first = keys.begin;
      keys = pack_bias(call_, task_.sequence, task_.heads, task_.queries, {0, rows_}, keys,
                       buffers_.bias, kStep);
      if (keys.empty()) return;
      bias = buffers_.bias + (keys.begin - first) * kStep;
    }
    const bool plain =
        !call_.adjusts_scores() && visibility_.keys_seen_by_all(zone, task_.queries).holds(keys);
    const Index row_tiles = kv_heads_ * ceil_div(group_rows_, kTileRows);

    find_rows(call_.k, keys, key_rows_);
    queue_rows(
        call_.v, keys,
        ceil_div(keys.size(), kTileVectors) * row_tiles * ceil_div(key_.count, kVectorsApart));
    for (Index key = 0; key < keys.size(); key += kTileVectors) score(key);
    weigh(keys, plain, bias);

    find_rows(call_.v, keys, key_rows_);
    queue_rows(
        call_.k, next_keys,
        ceil_div(value_.count, kTileVectors) * row_tiles * ceil_div(keys.size(), kVectorsApart));
    for_each_tile([&](Index head, Index row, auto rows) {
      for (Index vector = 0; vector < value_.count; vector += kTileVectors) {
        add_values<rows>(head, row, vector, keys.size(), plain);
      }
    });
  }

  // Calls body(key head, first row, rows as a constant).
  template <class Body>
  TW_INLINE void for_each_tile(const Body& body) const {
    for (Index head = 0; head < kv_heads_; ++head) {
      for_each_row_tile(group_rows_, [&](Index row, auto rows) TW_INLINE_LAMBDA {
        body(head, head * group_rows_ + row, rows);
      });
    }
  }

  // Adds `terms` terms, and meanwhile fetches what comes next.
  template <class Sums, class A, class B>
  TW_INLINE void accumulate(Sums& tile, Index terms, const A& a, const B& b) {
    for (Index first = 0; first < terms; first += kVectorsApart) {
      buffers_.upcoming.fetch_share();
      tile.accumulate(first, min(first + kVectorsApart, terms), a, b);
    }
  }

  // S = scale · K Qᵀ, for a few keys.
  [[gnu::noinline]] void score(Index key) {
    const RowVectors vectors = key_;
    for_each_tile([&](Index head, Index row, auto rows) TW_INLINE_LAMBDA {
      const float* q = buffers_.q + row * vectors.words();
      const std::byte* k[kTileVectors];
      unroll<kTileVectors>(
          [&](auto j) TW_INLINE_LAMBDA { k[j] = key_rows_[key + j] + head * call_.k.head_stride; });
      Tile<Floats, rows, kTileVectors> tile;
      accumulate(
          tile, vectors.count,
          [&](Index i, Index n)
              TW_INLINE_LAMBDA { return load(q + i * vectors.words() + n * kLanes); },
          [&](Index n, Index j)
              TW_INLINE_LAMBDA { return reader_.vector(k[j], vectors.start(n)); });
      tile.for_each([&](Index i, Index j, Vec sum)
                        TW_INLINE_LAMBDA { buffers_.products[j][row + i] = sum; });
    });
    for (Index j = 0; j < kTileVectors; ++j) {
      for (Index row = 0; row < rows_; row += kLanes) {
        store(buffers_.scores + (key + j) * kStep + row,
              sum_each(buffers_.products[j] + row) * load(buffers_.scales + row));
      }
    }
  }

  // P = exp(S - peak).
  void weigh(const Interval& keys, bool plain, const float* bias) {
    OnlineSoftmax<kDecodeRows>& softmax = buffers_.softmax;
    float peaks[kDecodeRows];
    __builtin_memcpy(peaks, softmax.peak, 4 * round_up(rows_, kLanes));
    if (!plain)
      buffers_.lanes.adjust(visibility_, keys, {0, rows_}, buffers_.scores, bias, kStep, peaks);
    for (Index row = 0; row < rows_; row += kLanes) {
      const auto score = [&](Index key) { return load(buffers_.scores + key * kStep + row); };
      Vec peak = load(peaks + row), sum{};
      for (Index key = 0; plain && key < keys.size(); ++key) peak = maximum(score(key), peak);
      store(buffers_.rescale + row, softmax.raise(row, peak));
      for (Index key = 0; key < keys.size(); ++key) {
        Vec weight = exp_nonpositive(score(key) - peak);
        sum += weight;
        if (call_.dropout.threshold != 0)
          weight = buffers_.lanes.if_kept(weight, row, keys.begin + key);
        store(buffers_.weights + key * kStep + row, weight);
      }
      store(softmax.total + row, load(softmax.total + row) + sum);
    }
  }

  // O = rescale · O + P V, for a few vectors of V's columns.
  template <int Rows>
  [[gnu::noinline]] void add_values(Index head, Index row, Index vector, Index keys, bool plain) {
    Index columns[kTileVectors];
    unroll<kTileVectors>([&](auto j) TW_INLINE_LAMBDA {
      columns[j] = head * call_.v.head_stride + value_.start(vector + j) * Reader::kBytes;
    });
    const float* weights = buffers_.weights + row;
    Tile<Floats, Rows, kTileVectors> tile;
    accumulate(
        tile, keys,
        [&](Index i, Index key) TW_INLINE_LAMBDA { return splat(weights[key * kStep + i]); },
        [&](Index key, Index j)
            TW_INLINE_LAMBDA { return reader_.vector(key_rows_[key] + columns[j], 0); });
    Vec sums[Rows][kTileVectors], zero{};  // Anything finite times zero is zero.
    tile.for_each([&](Index i, Index j, Vec sum) TW_INLINE_LAMBDA {
      sums[i][j] = sum;
      if (i == 0) zero += sum * 0;
    });
    const bool hides_nan = !plain && any_lane(zero != 0);
    for (Index i = 0; i < Rows; ++i) {
      for (Index j = 0; j < min(kTileVectors, value_.count - vector); ++j) {
        float* output = buffers_.outputs + (row + i) * value_.words() + (vector + j) * kLanes;
        const Vec sum = hides_nan ? sum_visible(row + i, columns[j], keys) : sums[i][j];
        store(output, load(output) * buffers_.rescale[row + i] + sum);
      }
    }
  }

  // For when V holds a NaN or an infinity, which a hidden key's weight of zero would not stop.
  [[gnu::cold]] Vec sum_visible(Index row, Index column, Index keys) const {
    Vec sum{};
    for (Index key = 0; key < keys; ++key) {
      if (buffers_.scores[key * kStep + row] == -kInfinity) continue;
      sum += buffers_.weights[key * kStep + row] * reader_.vector(key_rows_[key] + column, 0);
    }
    return sum;
  }

  void finish() {
    const Index step = value_.words();
    for (Index row = 0; row < rows_; ++row) {
      const float scale =
          buffers_.softmax.output_scale(call_, row / kLanes * kLanes)[row % kLanes] *
          gain(call_.v_scale, row);
      float* sums = buffers_.outputs + row * step;
      for (Index n = 0; n < value_.count; ++n)
        store(sums + value_.start(n), load(sums + n * kLanes) * scale);
    }
    for_each_part_of(task_.output, [&](Index row, Index count, const Destination& output) {
      unpack(buffers_.outputs + row * step, step, count, value_.width, {output});
    });
    buffers_.softmax.write_lse(task_);
  }

  static constexpr Index kVectorsApart = 4;  // A tile's terms between two shares of prefetches.

  Reader reader_;
  const AttentionTask& task_;
  const AttentionCall& call_;
  DecodeBuffers& buffers_;
  Visibility visibility_;
  Index rows_, group_rows_, first_kv_head_, kv_heads_;
  RowVectors key_, value_;
  const std::byte* key_rows_[kMaxKeys + kTileVectors] = {};  // The block's, in k and then in v.
};

}  // namespace

void decode(const AttentionTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<DecodeBuffers>(scratch);
  const DType cached = task.call.k.dtype;
  if (cached == DType::kE4m3) return Decode<E4m3Codes>(task, buffers).run();
  if (is_fp8(cached)) return Decode<Fp8Codes>(task, buffers, {format_of(cached)}).run();
  with_dtype(cached, [&](auto dtype) { Decode<FloatReader<dtype>>(task, buffers).run(); });
}

}  // namespace tw::cpu::TW_ISA
