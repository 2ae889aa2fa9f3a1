// Attention: output = softmax(scale · q kᵀ + bias) v.
#pragma once

#include <optional>
#include <string>

#include "core/direction.h"
#include "core/tensor.h"
#include "core/visibility.h"

namespace tw {

class FieldReader;

// A tile of queries and one of keys, at full width, must fit a thread's fixed buffer.
constexpr Index kMaxHeadWidth = 4096;

// Which corner of the score matrix the causal diagonal runs through.
enum class Alignment { kBottomRight, kTopLeft };

struct AttentionProblem {
  static constexpr std::string_view kOp = "attention";
  enum Slot { kQ, kK, kV, kBias, kOutput, kLse };

  Tensor q;                    // [B, Sq, H, D]
  Tensor k;                    // [B, Sk, Hkv, D]
  Tensor v;                    // [B, Sk, Hkv, Dv]
  std::optional<Tensor> bias;  // Broadcast to [B, H, Sq, Sk]. If boolean, true means visible.
  Tensor output;               // [B, Sq, H, Dv]
  std::optional<Tensor> lse;   // [B, H, Sq], f32, natural logarithm
  std::optional<double> given_scale;
  bool causal = false;
  Alignment alignment = Alignment::kBottomRight;
  Direction direction = Direction::kForward;

  static AttentionProblem parse(FieldReader& fields);
  std::string text() const;

  Sizes output_sizes() const;
  void validate();

  DType dtype() const { return q.dtype; }
  Operands operands() const;
  double flops() const;  // Of the visible scores only.

  Index batch() const { return q.sizes[0]; }
  Index queries() const { return q.sizes[1]; }
  Index keys() const { return k.sizes[1]; }
  Index heads() const { return q.sizes[2]; }
  Index kv_heads() const { return k.sizes[2]; }
  Index group_heads() const { return heads() / max(kv_heads(), 1); }
  Index width() const { return q.sizes[3]; }
  Index value_width() const { return v.sizes[3]; }
  double scale() const;
  Visibility visibility() const;
};

}  // namespace tw
