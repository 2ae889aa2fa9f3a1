// A convolution's line of text.
#include <algorithm>
#include <utility>

#include "core/conv_problem.h"
#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

constexpr std::pair<std::string_view, Index Window::*> kWindowFields[] = {
    {"stride", &Window::stride},
    {"dilation", &Window::dilation},
    {"output_pad", &Window::output_pad},
};

// The field's value for each axis; one value stands for all. Empty if the line lacks the field.
std::vector<std::string_view> read_per_axis(FieldReader& fields, std::string_view key,
                                            size_t axes) {
  const auto text = fields.find(key);
  if (!text) return {};
  auto values = split(*text, 'x');
  if (values.size() != 1 && values.size() != axes) {
    throw invalid(key, ": ", values.size(), " values for ", axes, " spatial axes");
  }
  values.resize(axes, *text);
  return values;
}

void write_per_axis(FieldWriter& line, std::string_view key, const std::vector<std::string>& values,
                    std::string_view usual) {
  if (std::count(values.begin(), values.end(), values[0]) != std::ssize(values)) {
    line.add(key, join(values, "x"));
  } else if (values[0] != usual) {
    line.add(key, values[0]);
  }
}

std::vector<Window> read_windows(FieldReader& fields, size_t axes) {
  std::vector<Window> windows(axes);
  for (const auto& [key, member] : kWindowFields) {
    const auto values = read_per_axis(fields, key, axes);
    for (size_t i = 0; i < values.size(); ++i) windows[i].*member = parse_integer(values[i], key);
  }
  const auto pads = read_per_axis(fields, "pad", axes);
  for (size_t i = 0; i < pads.size(); ++i) {
    const auto sides = split(pads[i], ':');
    if (sides.size() > 2) throw invalid("pad: ", quote(pads[i]), " is not N or BEFORE:AFTER");
    windows[i].pad_before = parse_integer(sides.front(), "pad");
    windows[i].pad_after = parse_integer(sides.back(), "pad");
  }
  return windows;
}

void write_windows(FieldWriter& line, const std::vector<Window>& windows) {
  std::vector<std::string> values(windows.size());
  std::transform(windows.begin(), windows.end(), values.begin(), [](const Window& w) {
    return w.pad_before == w.pad_after ? concat(w.pad_before)
                                       : concat(w.pad_before, ":", w.pad_after);
  });
  write_per_axis(line, "pad", values, "0");
  for (const auto& [key, member] : kWindowFields) {
    for (size_t i = 0; i < windows.size(); ++i) values[i] = concat(windows[i].*member);
    write_per_axis(line, key, values, concat(Window{}.*member));
  }
}

Activation read_activation(FieldReader& fields) {
  const std::string_view word = fields.find("activation").value_or("none");
  const auto* found = std::ranges::find(kActivationNames, word);
  if (found == std::end(kActivationNames)) {
    throw invalid("activation: ", quote(word), " is not one of ", join(kActivationNames, ", "));
  }
  return static_cast<Activation>(found - kActivationNames);
}

void write_layouts(FieldWriter& line, std::span<const Operand> operands, size_t axes) {
  const std::string_view spatial = std::string_view("dhw").substr(3 - axes);
  const std::string first = concat("nc", spatial), last = concat("n", spatial, "c");
  const auto dense = [](const Tensor& tensor, std::string_view layout) {
    return conv_tensor(tensor.dtype, tensor.sizes, layout, "tensor");
  };
  const auto all_are = [&](std::string_view layout) {
    return std::all_of(operands.begin(), operands.end(), [&](const Operand& operand) {
      return !operand.tensor || operand.tensor->same_layout(dense(*operand.tensor, layout));
    });
  };
  if (all_are(first)) return;
  if (all_are(last)) return line.add("layout", last);
  for (const auto& [name, tensor, is_output, is_updated] : operands) {
    if (!tensor || tensor->same_layout(dense(*tensor, first))) continue;
    if (tensor->same_layout(dense(*tensor, last))) line.add(concat(name, "_layout"), last);
    line.strides(name, *tensor, dense(*tensor, last));
  }
}

}  // namespace

ConvProblem ConvProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  Sizes input = parse_sizes(fields.require("input"), "input");
  Sizes weight = parse_sizes(fields.require("weight"), "weight");

  ConvProblem conv;
  conv.windows = read_windows(fields, max(std::ssize(input) - 2, 1));
  conv.groups = parse_integer(fields.find("groups").value_or("1"), "groups");
  conv.transposed = fields.flag("transposed");
  conv.direction =
      fields.direction({Direction::kForward, Direction::kDataGradient, Direction::kWeightGradient});
  const std::string_view layout = fields.find("layout").value_or("nchw");
  lay_out(
      conv, dtype, std::move(input), std::move(weight), fields.flag("bias"),
      {fields.find("input_layout").value_or(layout), fields.find("weight_layout").value_or(layout),
       fields.find("output_layout").value_or(layout)});

  conv.input = fields.strided("input", conv.input);
  conv.weight = fields.strided("weight", conv.weight);
  conv.output = fields.strided("output", conv.output);
  if (conv.bias) conv.bias = fields.strided("bias", *conv.bias);
  if (fields.flag("residual")) conv.residual = fields.strided("residual", conv.output);
  conv.activation = read_activation(fields);
  conv.accumulate = fields.flag("accumulate");
  conv.validate();
  return conv;
}

std::string ConvProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("input", input.sizes);
  line.add("weight", weight.sizes);
  write_windows(line, windows);
  if (groups != 1) line.add("groups", groups);
  line.flag("transposed", transposed);
  line.flag("bias", bias.has_value());
  line.flag("residual", residual.has_value());
  if (activation != Activation::kNone) {
    line.add("activation", kActivationNames[static_cast<int>(activation)]);
  }
  line.flag("accumulate", accumulate);
  const Operands all = operands();
  write_layouts(line, std::span(all).first(kResidual), windows.size());
  if (residual) line.strides("residual", *residual, output);
  return line.finish(direction);
}

}  // namespace tw
