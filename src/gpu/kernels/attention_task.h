// What the forward and backward kernels of attention share: where a task lies, which blocks a wave
// must look at, and what turns scaled products into scores.
#pragma once

#include "gpu/kernels/attention_scores.h"
#include "gpu/kernels/partials.h"

namespace tw::gpu {

struct TilePlace {
  Index slice, block, head, sequence;

  // Each of the `rows` counts `repeats` times. Late queries see the most keys, so `backwards` lets
  // them start first.
  TW_INLINE TilePlace(Index tile, const AttentionTiles& tiles, const Sequences& all,
                      const Heads& offsets, Index rows, Index repeats, bool backwards)
      : slice(take_digit(tile, tiles.slices)),
        block(take_digit(tile, tiles.blocks)),
        head(take_digit(tile, tiles.heads)),
        sequence(tile) {
    if (backwards) block = tiles.blocks.value - 1 - block;
    if (!offsets.data) return;
    const RowBlock found =
        all.find_packed_block<WaveMemory>(offsets, rows, repeats, kOwnRows, block);
    block = found.number;
    sequence = found.sequence;
  }
};

// One split's share of a range, in whole units.
TW_INLINE Interval share_of(const Interval& range, Index split, const Divisor& splits, Index unit) {
  Index each = range.size() + splits.value - 1;
  take_digit(each, splits);
  return range.block(split, round_up(each, unit));
}

// A range is cut into blocks. These are the ones that a wave sees any of, and sees all of.
template <int Rows>
class BlockRanges {
 public:
  TW_INLINE BlockRanges(const Interval& range, const Interval& by_any, const Interval& by_all)
      : count(blocks(range.size() + Rows - 1)) {
    const Interval any = by_any.within(range).shifted(-range.begin),
                   all = by_all.within(range).shifted(-range.begin);
    first_seen_ = blocks(any.begin);
    end_seen_ = any.empty() ? 0 : blocks(any.end + Rows - 1);
    first_plain_ = blocks(all.begin + Rows - 1);
    end_plain_ = all.empty() ? 0 : blocks(all.end);
  }

  TW_INLINE bool is_seen(unsigned block) const { return block >= first_seen_ && block < end_seen_; }
  TW_INLINE bool is_plain(unsigned block) const {
    return block >= first_plain_ && block < end_plain_;
  }

  unsigned count;

 private:
  TW_INLINE static unsigned blocks(Index rows) {
    return uniform(static_cast<unsigned>(static_cast<std::uint64_t>(rows) / Rows));
  }

  unsigned first_seen_, end_seen_, first_plain_, end_plain_;
};

// Combines a value of each lane that holds the same column.
template <class T>
TW_INLINE float across_groups(float x, const auto& combine) {
  using M = Mma<T>;
  TW_UNROLL for (unsigned bit = 1; bit < M::kGroups; bit *= 2) {
    x = combine(x, as<float>(M::from_group(as<Word>(x), M::group() ^ bit)));
  }
  return x;
}

// What one head of one sequence brings to its scores.
struct HeadTerms {
  float slope = 0;
  Word first_query_word = 0, first_key_word = 0, unused = 0;

  TW_INLINE static HeadTerms of(const AttentionCall& call, Index sequence, Index head) {
    HeadTerms terms;
    if (call.alibi_slopes.data) terms.slope = load_float(call.alibi_slopes, sequence, head);
    if (call.dropout.threshold == 0) return terms;
    const DropoutWords words(LaneMemory::integer(call.seed.data, DType::kI64), sequence, head);
    terms.first_query_word = words.query(0);
    terms.first_key_word = words.key(0);
    return terms;
  }
};

// A lane's scores in one column: its own query against some keys, or its own key against some
// queries. They count from `first_other`.
struct ScoreLine {
  bool owns_queries;
  Index own, first_other;
};

class DropoutLine {
 public:
  TW_INLINE DropoutLine(const Dropout& dropout, const HeadTerms& head, const ScoreLine& line)
      : dropout_(dropout),
        step_(line.owns_queries ? DropoutWords::kKeyStep : DropoutWords::kQueryStep) {
    const Word query =
        head.first_query_word +
        Word(line.owns_queries ? line.own : line.first_other) * DropoutWords::kQueryStep;
    const Word key = head.first_key_word +
                     Word(line.owns_queries ? line.first_other : line.own) * DropoutWords::kKeyStep;
    own_ = line.owns_queries ? query : key;
    first_other_ = line.owns_queries ? key : query;
  }

  TW_INLINE bool keeps(int i) const { return dropout_.keeps(own_, first_other_ + i * step_); }

 private:
  Dropout dropout_;
  Word step_, own_, first_other_;
};

class MaskLine {
 public:
  TW_INLINE MaskLine(const AttentionCall& call, const Sequence& sequence, Index head, float slope,
                     const ScoreLine& line, const Interval& seen)
      : call_(call),
        bias_stride_(line.owns_queries ? call.bias.column_stride : call.bias.row_stride),
        first_(static_cast<int>(clamp(seen.begin - line.first_other, 0, kSplitUnit))),
        count_(
            static_cast<unsigned>(clamp(seen.end - line.first_other, first_, kSplitUnit) - first_)),
        slope_(slope) {
    const Index query = line.owns_queries ? line.own : line.first_other,
                key = line.owns_queries ? line.first_other : line.own;
    bias_ = address_in(call.bias, sequence.index, head, sequence.first_query + query,
                       sequence.first_key + key);
    if (!call.alibi_slopes.data) return;
    const Index ahead = query + call.visibility(sequence).diagonal() - key;
    distance_ = static_cast<float>(line.owns_queries ? ahead : -ahead);
  }

  // Makes the scaled products from the `first` on into scores, with hidden ones at minus infinity.
  // Calls capped(i, derivative) if there is a cap.
  template <int Count>
  TW_INLINE void adjust(float (&scores)[Count], int first, const auto& capped) const {
    if (call_.softcap != 0) {
      const float inverse = reciprocal(call_.softcap);
      TW_UNROLL for (int i = 0; i < Count; ++i) {
        const float x = scores[i] * inverse;
        const TanhFraction<float> fraction(x, exp2(-2 * kLog2e * __builtin_fabsf(x)));
        const float tanh = fraction.numerator * reciprocal(fraction.denominator);
        scores[i] = call_.softcap * tanh;
        capped(i, 1 - tanh * tanh);
      }
    }
    if (call_.alibi_slopes.data) {
      TW_UNROLL for (int i = 0; i < Count; ++i) {
        scores[i] -= slope_ * __builtin_fabsf(distance_ - static_cast<float>(first + i));
      }
    }
    float added[Count] = {};
    if (call_.bias.data) load_bias(added, first);
    TW_UNROLL for (int i = 0; i < Count; ++i) {
      scores[i] = !is_seen(first + i) || added[i] == -kInfinity ? -kInfinity : scores[i] + added[i];
    }
  }

 private:
  TW_INLINE bool is_seen(int i) const { return static_cast<unsigned>(i - first_) < count_; }

  template <int Count>
  TW_INLINE void load_bias(float (&to)[Count], int first) const {
    const auto load = [&](const auto& read) {
      Address from = fresh(bias_) + first * bias_stride_;
      TW_UNROLL for (int i = 0; i < Count; ++i, from += bias_stride_) {
        to[i] = read(or_zeros(is_seen(first + i), from));
      }
    };
    const DType dtype = call_.bias.dtype;
    if (dtype == DType::kBool) {
      load([](Address at) { return load_global<std::uint8_t>(at) != 0 ? 0 : -kInfinity; });
    } else if (dtype == DType::kF32) {
      load([](Address at) { return load_element<F32>(at); });
    } else {
      load([&](Address at) {
        const Word bits = load_global<std::uint16_t>(at);
        return dtype == DType::kF16 ? F16::widen(bits, 0) : Bf16::widen(bits, 0);
      });
    }
  }

  const AttentionCall& call_;
  Address bias_;
  Index bias_stride_;
  int first_;
  unsigned count_;
  float slope_, distance_ = 0;
};

}  // namespace tw::gpu
