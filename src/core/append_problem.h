// Writes new tokens' keys and values after those that a cache holds, with rotary embedding.
#pragma once

#include <optional>
#include <string>

#include "core/attention_call.h"
#include "core/direction.h"
#include "core/sequence_tensors.h"

namespace tw {

// With offsets, k, v and q are packed, and lack the batch axis B.
struct AppendProblem {
  static constexpr std::string_view kOp = "append_kv";
  static constexpr Direction direction = Direction::kForward;
  // clang-format off
  enum Slot {
    kK, kV, kKPages, kVPages, kBlockTable, kLengths, kOffsets, kCos, kSin, kQ, kRotatedQ,
    kKScale, kVScale
  };
  // clang-format on

  Tensor k, v;                         // [B, S, Hkv, D or Dv]
  Tensor k_pages, v_pages;             // [pages, page size, Hkv, D or Dv]
  std::optional<Tensor> block_table;   // [sequences, pages of each]; without it, s has page s.
  std::optional<Tensor> lengths;       // [sequences], before the new tokens. Required.
  std::optional<Tensor> offsets;       // [sequences + 1]
  std::optional<Tensor> cos, sin;      // [positions, pairs]; the first 2 · pairs columns rotate.
  std::optional<Tensor> q, rotated_q;  // [B, S, H, D]
  std::optional<Tensor> k_scale, v_scale;  // Broadcast to [Hkv]. Pages of FP8 hold k / k_scale.
  bool interleaved = false;  // Whether a pair is columns 2i and 2i + 1, and not i and i + pairs.

  static AppendProblem parse(FieldReader& fields);
  std::string text() const;

  void validate();
  void check_contents(const Buffers& host) const;

  DType dtype() const { return k.dtype; }
  Operands operands() const;
  double flops() const;

  AppendCall call() const;  // Without data.
  static void bind(AppendCall& call, const Buffers& buffers);

  Index sequences() const;
  Index tokens() const { return (offsets ? 1 : k.sizes[0]) * size_from_end(k, 3); }

 private:
  void validate_rotation();
};

}  // namespace tw
