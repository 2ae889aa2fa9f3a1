#include "core/merge_problem.h"

#include <utility>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

Sizes for_each_part(Index parts, Sizes sizes) {
  sizes.insert(sizes.begin(), parts);
  return sizes;
}

MergeCall::Parts as_parts(const std::optional<Tensor>& tensor, std::string_view axes) {
  if (!tensor) return {};
  return {as_heads(*tensor, axes.substr(axes.size() + 1 - tensor->rank())), tensor->byte_stride(0)};
}

}  // namespace

Sizes MergeProblem::output_sizes() const {
  if (outputs.rank() != 4 && outputs.rank() != 5) {
    throw invalid("outs: each has ", outputs.rank() - 1,
                  " axes, but must be [batch, sequence, heads, width] or [tokens, heads, width]");
  }
  Sizes sizes(outputs.sizes.begin() + 1, outputs.sizes.end());
  require_tokens({dtype(), sizes, {}}, sizes.size() == 3, "outs");
  return sizes;
}

Sizes MergeProblem::lse_sizes() const {
  Sizes sizes = output_sizes();
  sizes.pop_back();
  std::swap(sizes.end()[-1], sizes.end()[-2]);
  return sizes;
}

void MergeProblem::validate() {
  normalize(outputs, "outs");
  normalize(lses, "lses");
  const Sizes each = lse_sizes(), all = for_each_part(outputs.sizes[0], each);
  if (lses.sizes != all) {
    throw invalid("lses: stacked, their shape is ", lses.sizes, ", but outs needs ", all);
  }
  require_dtype(lses, DType::kF32, "lses");

  const bool forward = direction == Direction::kForward;
  const auto check = [&](std::optional<Tensor>& tensor, Slot slot, const Sizes& sizes,
                         std::optional<DType> type) {
    const Operand operand = operands()[slot];
    if (forward != (slot == kOutput || slot == kLse)) {
      if (tensor) throw invalid(operand.name, ": the ", name(direction), " pass does not take it");
    } else if (tensor) {
      require_sizes(*tensor, sizes, operand.name);
      normalize_floats(tensor, operand.name);
      if (type) require_dtype(*tensor, *type, operand.name);
      if (operand.is_output) require_no_overlap(*tensor, operand.name);
    } else if (slot != kLse && slot != kLseGradient) {
      throw invalid(operand.name, ": the ", name(direction), " pass needs it");
    }
  };
  check(output, kOutput, output_sizes(), {});
  check(lse, kLse, each, DType::kF32);
  check(output_gradient, kOutputGradient, output_sizes(), {});
  check(lse_gradient, kLseGradient, each, DType::kF32);
  check(outputs_gradient, kOutputsGradient, outputs.sizes, dtype());
  check(lses_gradient, kLsesGradient, all, DType::kF32);
}

Operands MergeProblem::operands() const {
  return {{{"outs", &outputs},
           {"lses", &lses},
           {"output", pointer(output), true},
           {"lse", pointer(lse), true},
           {"output_gradient", pointer(output_gradient)},
           {"lse_gradient", pointer(lse_gradient)},
           {"outs_gradient", pointer(outputs_gradient), true},
           {"lses_gradient", pointer(lses_gradient), true}}};
}

double MergeProblem::flops() const {
  return (direction == Direction::kForward ? 2 : 3) * static_cast<double>(outputs.elements());
}

MergeCall MergeProblem::call() const {
  return {.sequences = {.count = outputs.rank() == 5 ? outputs.sizes[1] : 1,
                        .query_rows = size_from_end(outputs, 3)},
          .parts = outputs.sizes[0],
          .heads = size_from_end(outputs, 2),
          .outputs = as_parts(outputs, "SRHW"),
          .lses = as_parts(lses, "SHR"),
          .totals = {},
          .output = as_heads(output, "SRHW"),
          .lse = as_heads(lse, "SHR"),
          .output_gradient = as_heads(output_gradient, "SRHW"),
          .lse_gradient = as_heads(lse_gradient, "SHR"),
          .outputs_gradient = as_parts(outputs_gradient, "SRHW"),
          .lses_gradient = as_parts(lses_gradient, "SHR")};
}

void MergeProblem::bind(MergeCall& c, const Buffers& buffers) {
  give_data(std::array<Heads*, 8>{&c.outputs, &c.lses, &c.output, &c.lse, &c.output_gradient,
                                  &c.lse_gradient, &c.outputs_gradient, &c.lses_gradient},
            buffers);
}

MergeProblem MergeProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  MergeProblem p;
  p.direction = fields.direction({Direction::kForward, Direction::kBackward});
  p.outputs = read_tensor(fields, "outs", dtype, parse_sizes(fields.require("outs"), "outs"));
  const Sizes lse = p.lse_sizes(), lses = for_each_part(p.outputs.sizes[0], lse);
  p.lses = read_tensor(fields, "lses", DType::kF32, lses);
  const DType merged = parse_dtype(fields.find("output").value_or(name(dtype)), "output");
  if (p.direction == Direction::kForward) {
    p.output = read_tensor(fields, "output", merged, p.output_sizes());
    p.lse = read_optional(fields, "lse", DType::kF32, lse);
  } else {
    p.output_gradient = read_tensor(fields, "output_gradient", merged, p.output_sizes());
    p.lse_gradient = read_optional(fields, "lse_gradient", DType::kF32, lse);
    p.outputs_gradient = read_tensor(fields, "outs_gradient", dtype, p.outputs.sizes);
    p.lses_gradient = read_tensor(fields, "lses_gradient", DType::kF32, lses);
  }
  p.validate();
  return p;
}

std::string MergeProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("outs", outputs.sizes);
  const DType merged = (output ? output : output_gradient)->dtype;
  if (merged != dtype()) line.add("output", name(merged));
  line.flag("lse", lse.has_value());
  line.flag("lse_gradient", lse_gradient.has_value());
  write_strides(line, operands());
  return line.finish(direction);
}

}  // namespace tw
