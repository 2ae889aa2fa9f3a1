// What turns scaled products into scores, for attention's kernels. They all hold one key's scores
// in a row, with a query of some head in each lane.
#pragma once

#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {

TW_INLINE Destination matrix_at(const Heads& tensor, Index sequence, Index head, Index row = 0) {
  return {tensor.at(sequence, head, row), tensor.dtype, tensor.row_stride, tensor.column_stride};
}

// Calls body(first lane, lanes, matrix) over the parts of some lanes that are evenly spaced in a
// tensor. The lanes are these queries of one head after another.
template <class Body>
TW_INLINE void for_each_part(const Heads& tensor, const Interval& heads, const Interval& queries,
                             const Interval& lanes, const Body& body) {
  const Index each = queries.size();
  for (Index lane = lanes.begin; lane < lanes.end;) {
    Destination part = matrix_at(tensor, 0, heads.begin + lane / each, queries.begin + lane % each);
    if (each == 1) part.row_stride = tensor.head_stride;
    const Index count = each == 1 ? lanes.end - lane : min(lanes.end - lane, each - lane % each);
    body(lane - lanes.begin, count, part);
    lane += count;
  }
}

// Trivial, so that it can live in a thread's buffer: start() it before use.
template <Index MostLanes>
class ScoreLanes {
 public:
  void start(const AttentionCall& call, const Sequence& sequence, const Interval& heads,
             const Interval& queries) {
    call_ = &call;
    first_query_ = queries.begin;
    const auto seed = call.seed.data ? read_unaligned<std::uint64_t>(call.seed.data) : 0;
    Index lane = 0;
    for (Index head = heads.begin; head < heads.end; ++head) {
      const Heads& slopes = call.alibi_slopes;
      const float slope =
          slopes.data ? read_element(slopes.dtype, slopes.at(sequence.index, head)) : 0;
      const DropoutWords words(seed, sequence.index, head);
      for (Index i = 0; i < queries.size(); ++i, ++lane) {
        query_[lane] = static_cast<float>(i);
        slope_[lane] = slope;
        query_word_[lane] = words.query(queries.begin + i);
        key_word_[lane] = words.key(0);
      }
    }
    for (; lane % kLanes != 0; ++lane) {  // Spare lanes see no key.
      query_[lane] = -1;
      slope_[lane] = 0;
    }
  }

  // A key's place among the lanes' queries.
  struct Key {
    float first_viewer, end_of_viewers, aligned_query;
  };
  TW_INLINE Key key(const Visibility& visibility, Index key) const {
    const Interval viewers = visibility.viewers(key).shifted(-first_query_);
    return {static_cast<float>(max(viewers.begin, 0)), static_cast<float>(viewers.end),
            static_cast<float>(key - visibility.diagonal() - first_query_)};
  }

  // Hidden keys get minus infinity. `bias` may be null. `derivative` is multiplied by the cap's.
  TW_INLINE Vec score(Vec scaled, Index lane, const Key& key, const float* bias,
                      Vec& derivative) const {
    if (const float cap = call_->softcap; cap != 0) {
      const Vec x = scaled * (1 / cap);
      const TanhFraction<Vec> fraction(x, exp_nonpositive(-2 * absolute(x)));
      const Vec tanh = fraction.numerator / fraction.denominator;
      scaled = cap * tanh;
      derivative *= 1 - tanh * tanh;
    }
    if (call_->alibi_slopes.data)
      scaled -= load(slope_ + lane) * absolute(load(query_ + lane) - key.aligned_query);
    const Vec added = if_seen(bias ? load(bias) : Vec{}, lane, key);
    return added == -kInfinity ? added : scaled + added;
  }

  // Makes a few keys' scaled products into scores, and raises each lane's peak to them. Rows of
  // `scores` and `bias` are `step` words apart.
  [[gnu::noinline]] void adjust(const Visibility& visibility, const Interval& keys,
                                const Interval& lanes, float* scores, const float* bias, Index step,
                                float* peaks) const {
    const bool only_hides = !call_->adjusts_scores();
    for (Index j = keys.begin; j < keys.end; ++j) {
      const Key place = key(visibility, j);
      for (Index i = 0, at = (j - keys.begin) * step; i < lanes.size(); i += kLanes, at += kLanes) {
        Vec unused{};
        const Vec s = only_hides ? if_seen(load(scores + at), lanes.begin + i, place)
                                 : score(load(scores + at), lanes.begin + i, place,
                                         bias ? bias + at : nullptr, unused);
        store(scores + at, s);
        store(peaks + i, maximum(s, load(peaks + i)));
      }
    }
  }

  // Zero where dropout takes the weight. The caller scales those that are left.
  TW_INLINE Vec if_kept(Vec x, Index lane, Index key) const {
    const Bits key_word = read_unaligned<Bits>(key_word_ + lane) +
                          static_cast<std::uint32_t>(key) * DropoutWords::kKeyStep;
    return call_->dropout.keeps(read_unaligned<Bits>(query_word_ + lane), key_word) ? x : 0;
  }

 private:
  TW_INLINE Vec if_seen(Vec x, Index lane, const Key& key) const {
    const Vec query = load(query_ + lane);
    x = query >= key.first_viewer ? x : -kInfinity;
    return query < key.end_of_viewers ? x : -kInfinity;
  }
  const AttentionCall* call_;
  Index first_query_;
  alignas(kLineBytes) float query_[MostLanes], slope_[MostLanes];
  alignas(kLineBytes) std::uint32_t query_word_[MostLanes], key_word_[MostLanes];
};

// Packs the bias of some lanes, with a row of `step` words for each key. Returns those of the keys
// that it does not hide from every lane.
TW_INLINE Interval pack_bias(const AttentionCall& call, const Sequence& sequence,
                             const Interval& heads, const Interval& queries, const Interval& lanes,
                             Interval keys, float* to, Index step) {
  const Index first = keys.begin, last_vector = (lanes.size() - 1) / kLanes * kLanes;
  for (Index j = 0; j < keys.size() && lanes.size() % kLanes != 0; ++j) {
    store(to + j * step + last_vector, splat(-kInfinity));
  }
  for_each_part(call.bias.from(sequence.index, sequence.first_query), heads, queries, lanes,
                [&](Index lane, Index count, const Destination& bias) {
                  pack<Floats>(bias.from(0, sequence.first_key + first).source(), count,
                               keys.size(), {to + lane, 1, step});
                });
  const auto is_seen = [&](Index key) TW_INLINE_LAMBDA {
    for (Index lane = 0; lane <= last_vector; lane += kLanes) {
      if (any_lane(load(to + (key - first) * step + lane) != -kInfinity)) return true;
    }
    return false;
  };
  while (!keys.empty() && !is_seen(keys.end - 1)) --keys.end;
  while (!keys.empty() && !is_seen(keys.begin)) ++keys.begin;
  return keys;
}

}  // namespace tw::cpu::TW_ISA
