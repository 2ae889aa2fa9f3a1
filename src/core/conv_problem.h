// Convolution in one, two or three dimensions.
#pragma once

#include <optional>
#include <string>

#include "core/activation.h"
#include "core/direction.h"
#include "core/tensor.h"

namespace tw {

class FieldReader;

// How the filter moves along one spatial axis.
struct Window {
  Index stride = 1;
  Index dilation = 1;
  Index pad_before = 0;
  Index pad_after = 0;
  Index output_pad = 0;  // Transposed convolution only.
};

// output = activation(input ⋆ weight + bias + residual). The tensors are those of the forward pass,
// whatever the direction: in a gradient, `output` holds the gradient that arrives, and the result
// goes to `input`, or to `weight` and `bias`.
struct ConvProblem {
  static constexpr std::string_view kOp = "conv";
  // In a gradient that accumulates, the last two hold the present values of the results.
  enum Slot { kInput, kWeight, kBias, kOutput, kResidual, kBiasResidual };

  Tensor input;                // [N, C, spatial...]
  Tensor weight;               // [K, C / groups, filter...]; if transposed, [C, K / groups, ...]
  std::optional<Tensor> bias;  // [K]
  Tensor output;               // [N, K, spatial...]
  std::optional<Tensor> residual;  // Validation broadcasts it to the output.
  std::vector<Window> windows;     // One for each spatial axis.
  Index groups = 1;
  bool transposed = false;
  Activation activation = Activation::kNone;
  Direction direction = Direction::kForward;
  bool accumulate = false;  // Whether a gradient is added to what is there.

  static ConvProblem parse(FieldReader& fields);
  std::string text() const;

  // Checks everything that it depends on, and ignores `bias` and `output`.
  Sizes output_sizes() const;
  // Throws an Error that names the faulty argument.
  void validate();

  DType dtype() const { return input.dtype; }
  Operands operands() const;
  double flops() const;

  Slot result_slot() const;
  // Whether the operand in the first slot may be the very memory of the result in the second.
  bool may_share(size_t read, size_t written) const;

  Index batch() const { return input.sizes[0]; }
  Index group_inputs() const { return input.sizes[1] / groups; }
  Index group_outputs() const { return output.sizes[1] / groups; }
};

// A dense tensor in the layout that a name such as "nchw" or "NDHWC" stands for.
Tensor conv_tensor(DType dtype, Sizes sizes, std::string_view layout, std::string_view what);

// The dense layouts of a convolution's tensors, by name.
struct ConvLayouts {
  std::string_view input = "nchw", weight = "nchw", output = "nchw";
};

// Gives a problem whose options are set its dense tensors, and validates it.
void lay_out(ConvProblem& conv, DType dtype, Sizes input, Sizes weight, bool bias,
             const ConvLayouts& layouts);

}  // namespace tw
