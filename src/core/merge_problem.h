// Merges attention results over disjoint sets of keys:
// lse = log Σ exp(lses[c]), and output = Σ exp(lses[c] − lse) · outputs[c].
#pragma once

#include <optional>
#include <string>

#include "core/attention_call.h"
#include "core/direction.h"
#include "core/sequence_tensors.h"

namespace tw {

// Packed results lack the batch axis B.
struct MergeProblem {
  static constexpr std::string_view kOp = "merge_attention";
  // clang-format off
  enum Slot {
    kOutputs, kLses, kOutput, kLse, kOutputGradient, kLseGradient, kOutputsGradient, kLsesGradient
  };
  // clang-format on

  Tensor outputs;  // [parts, B, S, H, D]
  Tensor lses;     // [parts, B, H, S], f32
  // Those of the forward pass. The output may be of any float type.
  std::optional<Tensor> output, lse;
  // Those of the backward pass. Only the LSE's gradient may be left out.
  std::optional<Tensor> output_gradient, lse_gradient, outputs_gradient, lses_gradient;
  Direction direction = Direction::kForward;

  static MergeProblem parse(FieldReader& fields);
  std::string text() const;

  Sizes output_sizes() const;
  Sizes lse_sizes() const;
  void validate();

  DType dtype() const { return outputs.dtype; }
  Operands operands() const;
  double flops() const;

  MergeCall call() const;  // Without data.
  static void bind(MergeCall& call, const Buffers& buffers);
};

}  // namespace tw
