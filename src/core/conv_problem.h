// Convolution in one, two or three dimensions.
#pragma once

#include <array>
#include <optional>
#include <string>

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

// One spatial axis of a valid problem, with strides in elements.
struct ConvAxis : Window {
  Index inputs = 1, taps = 1, outputs = 1;
  Index input_stride = 0, weight_stride = 0, output_stride = 0;
};

// The tensors are those of the forward pass, whatever the direction.
struct ConvProblem {
  static constexpr std::string_view kOp = "conv";
  enum Slot { kInput, kWeight, kBias, kOutput };

  Tensor input;                 // [N, C, spatial...]
  Tensor weight;                // [K, C / groups, filter...]; if transposed, [C, K / groups, ...]
  std::optional<Tensor> bias;   // [K]
  Tensor output;                // [N, K, spatial...]
  std::vector<Window> windows;  // One for each spatial axis.
  Index groups = 1;
  bool transposed = false;
  Direction direction = Direction::kForward;

  static ConvProblem parse(FieldReader& fields);
  std::string text() const;

  // Checks everything that it depends on, and ignores `bias` and `output`.
  Sizes output_sizes() const;
  // Throws an Error that names the faulty argument.
  void validate();

  DType dtype() const { return input.dtype; }
  Operands operands() const;
  double flops() const;

  // Depth, height and width. A problem of lower rank gains leading axes of size one.
  std::array<ConvAxis, 3> axes() const;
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
