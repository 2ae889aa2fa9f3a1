#include "core/conv_problem.h"

#include <utility>

#include "core/error.h"

namespace tw {
namespace {

void require_in_range(Index value, Index lowest, std::string_view what) {
  if (value < lowest) throw invalid(what, ": ", value, " is less than ", lowest);
  if (value > kMaxElements) throw invalid(what, ": ", value, " is more than the limit of 2^56");
}

// The length that `count` points cover when they are `step` apart.
Index reach(Index count, Index step, std::string_view what) {
  if (count > 1 && step > kMaxElements / (count - 1)) {
    throw invalid(what, ": ", step, " reaches beyond 2^56 elements");
  }
  return (count - 1) * step + 1;
}

Index output_length(Index inputs, Index taps, const Window& window, bool transposed) {
  require_in_range(window.stride, 1, "stride");
  require_in_range(window.dilation, 1, "dilation");
  require_in_range(window.pad_before, 0, "padding");
  require_in_range(window.pad_after, 0, "padding");
  require_in_range(window.output_pad, 0, "output_pad");
  require_in_range(taps, 1, "weight: filter size");
  const Index filter = reach(taps, window.dilation, "dilation");
  const Index padding = window.pad_before + window.pad_after;

  if (transposed) {
    const Index length =
        reach(inputs, window.stride, "stride") + filter - 1 + window.output_pad - padding;
    if (length < 0) throw invalid("padding: ", padding, " in all removes more than the output");
    return length;
  }
  if (window.output_pad != 0) throw invalid("output_pad: only a transposed convolution takes it");
  if (inputs + padding < filter) {
    throw invalid("weight: the filter covers ", filter, " elements, but the padded input has only ",
                  inputs + padding);
  }
  return (inputs + padding - filter) / window.stride + 1;
}

}  // namespace

Sizes ConvProblem::output_sizes() const {
  if (input.rank() < 3 || input.rank() > 5) {
    throw invalid("input: has ", input.rank(), " axes, but needs batch, channels and 1 to 3 more");
  }
  require_rank(weight, input.rank(), "weight", "as the input has");
  require_in_range(groups, 1, "groups");
  for (const Index size : input.sizes) require_in_range(size, 0, "input: size");
  for (const Index size : weight.sizes) require_in_range(size, 0, "weight: size");

  const Index channels = input.sizes[1];
  if (channels % groups != 0) {
    throw invalid("groups: ", groups, " does not divide the input's ", channels, " channels");
  }
  if (weight.sizes[0] % groups != 0) {
    throw invalid("groups: ", groups, " does not divide the weight's ", weight.sizes[0],
                  " filters");
  }
  if (transposed ? weight.sizes[0] != channels : weight.sizes[1] != channels / groups) {
    throw invalid("weight: shape ", weight.sizes, " does not fit an input of ", channels,
                  " channels with groups=", groups);
  }

  Sizes sizes = {batch(), weight.sizes[0]};
  if (transposed) sizes[1] = reach(weight.sizes[1] + 1, groups, "groups") - 1;
  for (Index axis = 2; axis < input.rank(); ++axis) {
    sizes.push_back(
        output_length(input.sizes[axis], weight.sizes[axis], windows.at(axis - 2), transposed));
  }
  return sizes;
}

void ConvProblem::validate() {
  normalize(input, "input");
  normalize(weight, "weight");
  const Sizes sizes = output_sizes();
  if (output.sizes != sizes) {
    throw invalid("output: shape is ", output.sizes, ", but the result is ", sizes);
  }
  normalize(output, "output");
  if (bias) {
    normalize(*bias, "bias");
    if (bias->sizes != Sizes{sizes[1]}) {
      throw invalid("bias: shape is [", bias->sizes, "], but the output has ", sizes[1],
                    " channels");
    }
  }
  if (residual) {
    normalize(*residual, "residual");
    residual = broadcast(*residual, sizes, "residual");
  }
  if (direction == Direction::kForward) {
    if (accumulate) throw invalid("accumulate: only a gradient takes it; use a residual");
  } else if (residual || activation != Activation::kNone) {
    throw invalid(residual ? "residual" : "activation", ": only the forward pass takes it");
  }
  for (const auto& [name, tensor, is_output, is_updated] : operands()) {
    if (!tensor) continue;
    require_dtype(*tensor, dtype(), name);
    if (is_output) require_no_overlap(*tensor, name);
  }
}

ConvProblem::Slot ConvProblem::result_slot() const {
  if (direction == Direction::kForward) return kOutput;
  return direction == Direction::kDataGradient ? kInput : kWeight;
}

Operands ConvProblem::operands() const {
  const Slot result = result_slot();
  Operands all = {{{"input", &input, result == kInput},
                   {"weight", &weight, result == kWeight},
                   {"bias", bias && result != kInput ? &*bias : nullptr, result == kWeight},
                   {"output", &output, result == kOutput},
                   {"residual", residual ? &*residual : nullptr}}};
  if (accumulate) {
    all[kResidual] = {"accumulated", all[result].tensor};
    all[kBiasResidual] = {"accumulated_bias", all[kBias].tensor};
  }
  return all;
}

// A transposed convolution may write an output twice: once for all, and once for its stride phase.
bool ConvProblem::may_share(size_t read, size_t written) const {
  if (read == kBiasResidual) return written == kBias;
  return read == kResidual && written == result_slot() &&
         (!residual || (!transposed && residual->same_layout(output)));
}

double ConvProblem::flops() const {
  const Index filter = weight.elements() / max(weight.sizes[0], 1);
  return 2 * static_cast<double>((transposed ? input : output).elements()) *
         static_cast<double>(filter);
}

Tensor conv_tensor(DType dtype, Sizes sizes, std::string_view layout, std::string_view what) {
  const std::string word = lower(layout);
  for (const std::string_view spatial : {"l", "w", "hw", "dhw"}) {
    if (word == concat("nc", spatial)) return Tensor::contiguous(dtype, std::move(sizes), what);
    if (word == concat("n", spatial, "c")) {
      return Tensor::channels_last(dtype, std::move(sizes), what);
    }
  }
  throw invalid(what, ": layout ", quote(layout),
                " is not one of ncw, nchw, ncdhw, nwc, nhwc, ndhwc");
}

void lay_out(ConvProblem& conv, DType dtype, Sizes input, Sizes weight, bool bias,
             const ConvLayouts& layouts) {
  conv.input = conv_tensor(dtype, std::move(input), layouts.input, "input");
  conv.weight = conv_tensor(dtype, std::move(weight), layouts.weight, "weight");
  conv.output = conv_tensor(dtype, conv.output_sizes(), layouts.output, "output");
  if (bias) conv.bias = Tensor::contiguous(dtype, {conv.output.sizes[1]});
  conv.validate();
}

}  // namespace tw
