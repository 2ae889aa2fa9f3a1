// Attention's operations as their kernels see them, on the CPU and on a GPU. The problems describe
// each tensor, and make these.
#pragma once

#include "core/dropout.h"
#include "core/sequences.h"

namespace tw {

// What multiplies one head of an FP8 cache, from host memory.
TW_INLINE float head_scale(const Heads& scales, Index kv_head) {
  return scales.data ? read_unaligned<float>(scales.at(0, kv_head)) : 1;
}

// score = cap(scale · q·k) + bias − slope · |query + diagonal − key|
struct AttentionCall {
  Sequences sequences;
  Mask mask;
  Index heads = 0, kv_heads = 0, group_heads = 0;
  float scale = 0, softcap = 0;  // A cap of zero is none.
  Dropout dropout;
  bool accumulate = false;
  Heads q, k, v, bias, output, lse, sink_logits, alibi_slopes, seed;
  Heads output_gradient, lse_gradient;
  Heads q_gradient, k_gradient, v_gradient, bias_gradient, sink_gradient;
  Heads k_scale, v_scale;

  TW_INLINE Index kv_head(Index head) const { return head / group_heads; }
  TW_INLINE Visibility visibility(const Sequence& s) const { return {mask, s.queries, s.keys}; }
  // Whether a score is more than scale · q·k.
  TW_INLINE bool adjusts_scores() const { return bias.data || alibi_slopes.data || softcap != 0; }

  // An LSE this large is its row's highest bias, as when a whole row is biased by the lowest finite
  // number. Rounding has lost the logarithm of the count of keys that tie there, so the backward
  // pass counts them.
  TW_INLINE bool loses_ties(float row_lse) const {
    const float size = __builtin_fabsf(row_lse);
    return bias.data && bias.dtype != DType::kBool && size >= 0x1p24F && size != __builtin_inff();
  }
};

// What the backward pass needs of each query.
struct RowStatistics {
  float lse = 0;
  float share =
      1;  // Of exp(score − lse) that is a weight: one over the ties that the LSE has lost.
  float delta = 0;  // dO·O − dLSE
  float lse_gradient = 0;
};

// A gradient whose elements are sums over whole rows of scores: that of the sink logits, or of a
// bias that is the same for every key. A row adds −P(sink) · delta to the first, and the rest of
// its LSE's gradient to the second.
struct RowSum {
  Heads result;
  bool of_sink = false;
  // The sizes of the scores' axes, which lack a batch if packed. A stride of zero sums an axis.
  Index sequences = 0, heads = 0, rows = 0;

  struct Terms {
    Interval sequences, heads, rows;
  };
  TW_INLINE Index elements() const {
    return (result.sequence_stride != 0 ? sequences : 1) * (result.head_stride != 0 ? heads : 1) *
           (result.row_stride != 0 ? rows : 1);
  }
  TW_INLINE Terms terms(Index element) const {
    const auto take = [&](Index stride, Index size) __attribute__((always_inline)) {
      return stride == 0 ? Interval{0, size} : Interval{0, 1}.shifted(take_digit(element, size));
    };
    const Interval some_rows = take(result.row_stride, rows);
    const Interval some_heads = take(result.head_stride, heads);
    return {take(result.sequence_stride, sequences), some_heads, some_rows};
  }
  TW_INLINE float term(const RowStatistics& row, float exp_sink_less_lse) const {
    if (row.lse == -__builtin_inff()) return 0;
    const float of_logit = -exp_sink_less_lse * row.share * row.delta;
    return of_sink ? of_logit : row.lse_gradient - of_logit;
  }
};

// tanh(x) as a fraction, for one float or a vector of them, given decay = e^(−2|x|). Near zero,
// 1 − decay would cancel, so a Padé approximant takes over.
template <class Floats>
struct TanhFraction {
  Floats numerator, denominator;

  TW_INLINE TanhFraction(Floats x, Floats decay) {
    const Floats square = x * x;
    const Floats far = x < 0 ? decay - 1 : 1 - decay;
    numerator = square < 0.5F ? x * ((square + 105) * square + 945) : far;
    denominator = square < 0.5F ? (15 * square + 420) * square + 945 : 1 + decay;
  }
};

// Results over disjoint keys, and their merger. Part c of a tensor is c · part_stride further on.
struct MergeCall {
  struct Parts : Heads {
    Index part_stride = 0;

    TW_INLINE Heads part(Index c) const {
      Heads one = *this;
      one.data += c * part_stride;
      return one;
    }
  };

  Sequences sequences;  // A batch, with `query_rows` in each.
  Index parts = 0, heads = 0;
  Parts outputs, lses;
  Parts totals;  // If it has data, a part's LSE is its element of `lses` plus the log of this.
  Heads output, lse;
  Heads output_gradient, lse_gradient;
  Parts outputs_gradient, lses_gradient;
};

// The new tokens are the `queries` of their sequences, and follow its `keys`.
struct AppendCall {
  Sequences sequences;
  Index kv_heads = 0, heads = 0;
  Index positions = 0;  // The rows of the rotary tables, whose width is the count of pairs.
  bool interleaved = false;
  Heads k, v, k_pages, v_pages, cos, sin, q, rotated_q, k_scale, v_scale;

  // The column that rotates with this one, the pair's number, and the sign of the partner's sine.
  struct Partner {
    int column, pair;
    float sign;
  };
  TW_INLINE Partner partner(int column) const {
    const bool first = interleaved ? column % 2 == 0 : column < cos.width;
    const int other = column + (first ? 1 : -1) * (interleaved ? 1 : cos.width);
    return {other, interleaved ? column / 2 : first ? column : other, first ? -1.0F : 1.0F};
  }
};

}  // namespace tw
