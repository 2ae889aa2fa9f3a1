// Attention: output = dropout(softmax(scores)) v. AttentionCall defines the scores.
#pragma once

#include <optional>
#include <string>

#include "core/attention_call.h"
#include "core/direction.h"
#include "core/sequence_tensors.h"

namespace tw {

// Which corner of the score matrix the diagonal runs through.
enum class Alignment { kBottomRight, kTopLeft };

// Packed tensors lack the batch axis B, and have all sequences' tokens along Sq or Sk. With a block
// table, k and v are [pages, page size, Hkv, D], and Sk is the keys that a row of the table holds.
struct AttentionProblem {
  static constexpr std::string_view kOp = "attention";
  // clang-format off
  enum Slot {
    kQ, kK, kV, kBias, kOutput, kLse, kSinkLogits, kAlibiSlopes,
    kQueryOffsets, kKeyOffsets, kLengths, kBlockTable, kSeed,
    kOutputGradient, kLseGradient, kQGradient, kKGradient, kVGradient, kBiasGradient, kSinkGradient,
    kKScale, kVScale
  };
  // clang-format on

  Tensor q;                            // [B, Sq, H, D]
  Tensor k;                            // [B, Sk, Hkv, D]
  Tensor v;                            // [B, Sk, Hkv, Dv]
  std::optional<Tensor> bias;          // Broadcast to [B, H, Sq, Sk]. If boolean, true is visible.
  Tensor output;                       // [B, Sq, H, Dv]
  std::optional<Tensor> lse;           // [B, H, Sq], f32, natural logarithm
  std::optional<Tensor> sink_logits;   // [H]
  std::optional<Tensor> alibi_slopes;  // Broadcast to [sequences, H].
  std::optional<Tensor> query_offsets, key_offsets;  // [sequences + 1]; they make q or k packed.
  std::optional<Tensor> lengths;                     // [sequences], of the keys.
  std::optional<Tensor> block_table;                 // [sequences, pages of each]
  std::optional<Tensor> seed;                        // One i64. validate() adds it for dropout.
  std::optional<Tensor> k_scale, v_scale;  // Broadcast to [Hkv]. They multiply k and v of FP8.

  // The backward pass reads `output`, `lse` and the first two, and writes the rest. An axis of the
  // bias's gradient has size one where the scores' gradients are summed.
  std::optional<Tensor> output_gradient, lse_gradient;
  std::optional<Tensor> q_gradient, k_gradient, v_gradient, bias_gradient, sink_gradient;
  bool accumulate = false;

  std::optional<double> given_scale;
  bool causal = false;
  Alignment alignment = Alignment::kBottomRight;
  std::optional<Index> window_left, window_right;
  Index sink_tokens = 0;
  double softcap = 0, dropout = 0;
  Index max_queries = 0, max_keys = 0;  // In a packed sequence. Zero is unknown.
  Direction direction = Direction::kForward;

  static AttentionProblem parse(FieldReader& fields);
  std::string text() const;

  Sizes output_sizes() const;
  Sizes score_sizes() const;
  Sizes lse_sizes() const;
  void validate();
  void check_contents(const Buffers& host) const;

  DType dtype() const { return q.dtype; }
  Operands operands() const;
  // Of the visible scores only, as if packed sequences were equal and no key were padding.
  double flops() const;

  AttentionProblem forward_pass() const;

  AttentionCall call() const;  // Without data.
  static void bind(AttentionCall& call, const Buffers& buffers);
  // Whether the bias's gradient is wanted, and differs from key to key. If not, it is a row sum.
  bool has_bias_tiles() const { return bias_gradient && bias_gradient->sizes[3] != 1; }
  // For kSinkGradient or kBiasGradient, without data. Empty if that is not wanted as one.
  std::optional<RowSum> row_sum(Slot gradient) const;

  bool packed() const { return query_offsets.has_value(); }
  Index sequences() const;
  Index batch() const { return packed() ? 1 : q.sizes[0]; }
  Index queries() const { return size_from_end(q, 3); }
  Index keys() const;
  Index heads() const { return size_from_end(q, 2); }
  Index kv_heads() const { return size_from_end(k, 2); }
  Index group_heads() const { return heads() / max(kv_heads(), 1); }
  Index width() const { return q.sizes.back(); }
  Index value_width() const { return v.sizes.back(); }
  double scale() const;
  Mask mask() const;

  // For estimates: a sequence of the mean length, and the longest that there can be.
  Visibility typical() const;
  Visibility longest() const;

 private:
  void validate_sequences();
  void validate_options();
  void validate_gradients();
};

}  // namespace tw
