// The parts of attention that take a row at a time: the backward pass's statistics and their sums,
// merging, and appending to a cache. A few lanes share a row.
#include "gpu/kernels/codes.h"
#include "gpu/kernels/heads.h"
#include "gpu/kernels/partials.h"

namespace tw::gpu {

constexpr int kPiece = 8;  // The columns that a lane takes at once.

TW_INLINE float exp(float x) { return exp2(x * kLog2e); }

struct RowPlace {
  Index sequence, head, row;
};

// Every lane must stay for the shuffles, so spare ones repeat the last row and store nothing.
class RowTask {
 protected:
  using Piece = float[kPiece];

  template <class Call>
  TW_INLINE explicit RowTask(const RowArguments<Call>& a) : in_chunks_(a.in_chunks) {
    Index index = SplitTask(a.pass).tile * kTaskRows + thread_index() / kRowLanes;
    exists_ = index < a.rows;
    index = min(index, a.rows - 1);
    at_.head = take_digit(index, a.heads);
    at_.row = take_digit(index, a.tokens);
    at_.sequence = index;
  }

  TW_INLINE static int lane() { return static_cast<int>(thread_index() % kRowLanes); }
  TW_INLINE bool leads() const { return exists_ && lane() == 0; }
  TW_INLINE Address address(const Heads& tensor) const {
    return address_in(tensor, at_.sequence, at_.head, at_.row);
  }
  TW_INLINE float get(const Heads& tensor) const { return load_global<float>(address(tensor)); }

  TW_INLINE static void for_each_piece(int width, const auto& body) {
    for (int column = lane() * kPiece; column < width; column += kRowLanes * kPiece) body(column);
  }

  TW_INLINE void load(Piece& to, const Heads& tensor, const RowPlace& place, int column) const {
    TW_UNROLL for (float& value : to) value = -0.0F;  // Adding to it keeps the sign of a zero.
    with_type(tensor.dtype,
              [&]<class T>(T) { run_at(tensor, place, column).template add_to<T>(to); });
  }
  TW_INLINE void store(const Piece& from, const Heads& tensor, const RowPlace& place,
                       int column) const {
    if (exists_)
      with_type(tensor.dtype,
                [&]<class T>(T) { run_at(tensor, place, column).template store<T>(from); });
  }

  TW_INLINE static float sum_over_lanes(float x) {
    TW_UNROLL for (unsigned bit = 1; bit < kRowLanes; bit *= 2) {
      x += as<float>(shuffle(as<Word>(x), thread_index() % Mma<F16>::kWave ^ bit));
    }
    return x;
  }

  TW_INLINE float dot(const Heads& a, const Heads& b) const {
    float sum = 0;
    for_each_piece(a.width, [&](int column) {
      Piece x, y;
      load(x, a, at_, column);
      load(y, b, at_, column);
      TW_UNROLL for (int i = 0; i < kPiece; ++i) sum += x[i] * y[i];
    });
    return sum_over_lanes(sum);
  }

  // The sequence that the row is in, and its place there.
  TW_INLINE RowBlock token(const Sequences& all) const {
    return all.query_offsets.data ? all.find_packed_query<LaneMemory>(at_.row)
                                  : RowBlock{at_.sequence, at_.row};
  }

  TW_INLINE Run run_at(const Heads& tensor, const RowPlace& place, int column) const {
    return {address_in(tensor, place.sequence, place.head, place.row, column), tensor.column_stride,
            tensor.width - column, in_chunks_};
  }

  RowPlace at_;
  bool exists_;

 private:
  bool in_chunks_;
};

class StatisticsTask : RowTask {
 public:
  TW_INLINE explicit StatisticsTask(const StatisticsArguments& a) : RowTask(a), a_(a) {}

  TW_INLINE void run() const {
    const AttentionCall& call = a_.call;
    RowStatistics row;
    row.lse = get(call.lse);
    if (call.lse_gradient.data) row.lse_gradient = get(call.lse_gradient);
    row.delta = dot(call.output_gradient, call.output) - row.lse_gradient;
    const bool counts = call.loses_ties(row.lse) && call.sequences.count > 0;
    row.share = 1 / __builtin_fmaxf(sum_over_lanes(counts ? count_ties(row.lse) : 0), 1);
    if (leads()) store_global(address(a_.statistics), as<Chunk>(row));
  }

 private:
  // This lane's share of them.
  TW_INLINE float count_ties(float lse) const {
    const AttentionCall& call = a_.call;
    const auto [index, query] = token(call.sequences);
    const Sequence sequence = call.sequences.find<LaneMemory>(index);
    float ties =
        lane() == 0 && call.sink_logits.data && load_float(call.sink_logits, 0, at_.head) >= lse
            ? 1
            : 0;
    for (int zone = 0; zone < 2; ++zone) {
      const Interval keys = call.visibility(sequence)
                                .keys_seen(static_cast<Zone>(zone), query)
                                .shifted(sequence.first_key);
      for (Index key = keys.begin + lane(); key < keys.end; key += kRowLanes) {
        if (load_float(call.bias, index, at_.head, at_.row, key) >= lse) ++ties;
      }
    }
    return ties;
  }

  const StatisticsArguments& a_;
};

// A workgroup sums one element.
class RowSumTask {
 public:
  TW_INLINE explicit RowSumTask(const RowSumArguments& a) : a_(a) {}

  TW_INLINE void run() const {
    const auto [sequences, heads, rows] = a_.sum.terms(SplitTask(a_.pass).tile);
    float sum = 0;
    for (Index term = thread_index(); term < sequences.size() * heads.size() * rows.size();
         term += kThreads) {
      Index rest = term;
      const Index row = rows.begin + tw::take_digit(rest, rows.size()),
                  head = heads.begin + tw::take_digit(rest, heads.size());
      const auto statistics = as<RowStatistics>(
          load_global<Chunk>(address_in(a_.statistics, sequences.begin + rest, head, row)));
      const float logit = a_.sink_logits.data ? load_float(a_.sink_logits, 0, head) : -kInfinity;
      sum += a_.sum.term(statistics, exp(logit - statistics.lse));
    }
    float* sums = shared<Sums>().of_threads;
    for (unsigned half = kThreads / 2; half > 0; half /= 2) {
      if (thread_index() >= half && thread_index() < 2 * half)
        store_shared(sums + thread_index(), sum);
      barrier();
      if (thread_index() < half) sum += load_shared(sums + thread_index() + half);
    }
    if (thread_index() != 0) return;
    const Heads& result = a_.sum.result;
    const Address to = address_in(result, sequences.begin, heads.begin, rows.begin);
    if (a_.accumulate) sum += load_float(result.dtype, to);
    with_type(result.dtype, [&]<class T>(T) { store_element<T>(to, sum); });
  }

 private:
  struct Sums {
    float of_threads[kThreads];
  };

  const RowSumArguments& a_;
};

// A part that saw no key has no weight, whatever its output is.
class MergeTask : RowTask {
 public:
  TW_INLINE explicit MergeTask(const RowArguments<MergeCall>& a) : RowTask(a), call_(a.call) {
    for (Index c = 0; c < call_.parts; ++c) peak_ = __builtin_fmaxf(peak_, lse(c));
    for (Index c = 0; c < call_.parts; ++c) total_ += is_empty(c) ? 0 : exp(lse(c) - peak_);
  }

  TW_INLINE void run() const { call_.lses_gradient.data ? differentiate() : merge(); }

 private:
  TW_INLINE float lse(Index c) const { return get(call_.lses.part(c)); }
  TW_INLINE bool is_empty(Index c) const { return lse(c) == -kInfinity; }
  TW_INLINE float weight(Index c) const { return exp(lse(c) - peak_) / total_; }
  TW_INLINE float weighed(Index c, float x) const { return is_empty(c) ? 0 : weight(c) * x; }

  TW_INLINE void merge() const {
    for_each_piece(call_.outputs.width, [&](int column) {
      Piece sums = {}, part;
      for (Index c = 0; c < call_.parts; ++c) {
        if (is_empty(c)) continue;
        load(part, call_.outputs.part(c), at_, column);
        const float factor = weight(c);
        TW_UNROLL for (int i = 0; i < kPiece; ++i) sums[i] += factor * part[i];
      }
      store(sums, call_.output, at_, column);
    });
    if (leads() && call_.lse.data)
      store_global(address(call_.lse), peak_ + log2(total_) * (1 / kLog2e));
  }

  // With weights w:  dO[c] = w[c] · dO,  and  dLSE[c] = w[c] · (dO·O[c] − dO·O + dLSE).
  TW_INLINE void differentiate() const {
    const auto product = [&](Index c) { return dot(call_.output_gradient, call_.outputs.part(c)); };
    float delta = call_.lse_gradient.data ? -get(call_.lse_gradient) : 0;
    for (Index c = 0; c < call_.parts; ++c) delta += weighed(c, product(c));
    for (Index c = 0; c < call_.parts; ++c) {
      const float of_lse = weighed(c, product(c) - delta), factor = weight(c);
      const bool empty = is_empty(c);
      if (leads()) store_global(address(call_.lses_gradient.part(c)), of_lse);
      for_each_piece(call_.outputs.width, [&](int column) {
        Piece gradient;
        load(gradient, call_.output_gradient, at_, column);
        TW_UNROLL for (float& value : gradient) value = empty ? 0 : factor * value;
        store(gradient, call_.outputs_gradient.part(c), at_, column);
      });
    }
  }

  const MergeCall& call_;
  float peak_ = -kInfinity, total_ = 0;
};

// A token's heads are those of k, then v, then q. A token with no place in the cache is dropped.
class AppendTask : RowTask {
 public:
  TW_INLINE explicit AppendTask(const AppendArguments& a) : RowTask(a), a_(a) {}

  TW_INLINE void run() const {
    const AppendCall& call = a_.call;
    const Sequences& all = call.sequences;
    const auto [index, number] = token(all);
    const Index position = all.find<LaneMemory>(index).keys + number;
    if (at_.head >= 2 * call.kv_heads) {
      return move(call.q, call.rotated_q, {at_.sequence, at_.head - 2 * call.kv_heads, at_.row},
                  position, {});
    }
    if (position >= all.key_rows) return;
    const KeyPlace place = all.block_table.data
                               ? all.find_in_pages<LaneMemory>(index, position, a_.page_size)
                               : KeyPlace{index, position};
    if (!place.exists) return;
    if (at_.head < call.kv_heads)
      return move(call.k, call.k_pages, {place.sequence, at_.head, place.row}, position,
                  call.k_scale);
    move(call.v, call.v_pages, {place.sequence, at_.head - call.kv_heads, place.row}, kNotRotated,
         call.v_scale);
  }

 private:
  static constexpr Index kNotRotated = -1;

  TW_INLINE void move(const Heads& from, const Heads& to, const RowPlace& target, Index position,
                      const Heads& scales) const {
    const float inverse = scales.data ? inverse_scale(load_float(scales, 0, target.head)) : 1;
    const AppendCall& call = a_.call;
    const int rotated = position == kNotRotated || !call.cos.data ? 0 : 2 * call.cos.width;
    const Index angle = min(position, call.positions - 1);
    for_each_piece(from.width, [&](int first) {
      Piece x;
      load(x, from, {at_.sequence, target.head, at_.row}, first);
      TW_UNROLL for (int i = 0; i < kPiece; ++i) {
        if (first + i >= rotated) continue;
        const auto [column, pair, sign] = call.partner(first + i);
        x[i] = x[i] * load_float(call.cos, 0, 0, angle, pair) +
               load_float(from, at_.sequence, target.head, at_.row, column) * sign *
                   load_float(call.sin, 0, 0, angle, pair);
      }
      TW_UNROLL for (float& value : x) value *= inverse;
      if (exists_) store_run(run_at(to, target, first), to.dtype, x);
    });
  }

  const AppendArguments& a_;
};

TW_KERNEL(tw_attention_statistics, StatisticsArguments, StatisticsTask)
TW_KERNEL(tw_attention_row_sum, RowSumArguments, RowSumTask)
TW_KERNEL(tw_merge_attention, RowArguments<MergeCall>, MergeTask)
TW_KERNEL(tw_append_kv, AppendArguments, AppendTask)

}  // namespace tw::gpu
