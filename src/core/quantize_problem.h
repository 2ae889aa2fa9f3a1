// A matrix of floats to narrow floats and their scales, and back.
#pragma once

#include <string>

#include "core/direction.h"
#include "core/quantizer.h"
#include "core/scaling.h"

namespace tw {

// Blocks of one row do not survive transposition, so the input's transpose may be a second result.
struct QuantizeProblem {
  static constexpr std::string_view kOp = "quantize";
  static constexpr Direction direction = Direction::kForward;
  // clang-format off
  enum Slot {
    kInput, kOutput, kScale, kTensorScale,
    kTransposed, kTransposedScale, kTransposedTensorScale, kAmax, kSeed
  };
  // clang-format on

  Tensor input;                      // [rows, columns]
  Tensor output;                     // [rows, columns], or half the columns in E2M1
  std::optional<Tensor> transposed;  // [columns, rows], likewise
  // Both have the same block. A transpose that has no scale shares the output's.
  Scaling scaling, transposed_scaling;
  std::optional<Tensor> amax;  // Of the input.
  std::optional<Tensor> seed;  // One i64. validate() adds it for stochastic rounding.
  bool scales_given = false, power_of_two = false, stochastic = false;
  bool hadamard = false;  // Along the rows of the transpose.

  static QuantizeProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

  DType dtype() const { return input.dtype; }
  Operands operands() const;
  double flops() const { return static_cast<double>(results() * input.elements()); }

  Index results() const { return transposed ? 2 : 1; }
  Quantizer quantizer(Index result, const Buffers& buffers) const;
  // Whether some scale needs a pass over the input before the cast.
  bool measures() const;

 private:
  void validate_transpose();
};

struct DequantizeProblem {
  static constexpr std::string_view kOp = "dequantize";
  static constexpr Direction direction = Direction::kForward;
  enum Slot { kInput, kOutput, kScale, kTensorScale };

  Tensor input, output;
  Scaling scaling;

  static DequantizeProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

  DType dtype() const { return input.dtype; }
  Operands operands() const;
  double flops() const { return static_cast<double>(output.elements()); }

  Quantizer quantizer(const Buffers& buffers) const;
};

}  // namespace tw
