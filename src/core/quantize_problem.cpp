#include "core/quantize_problem.h"

#include <numeric>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

Sizes reversed(const Sizes& matrix) { return {matrix[1], matrix[0]}; }
Sizes stored_sizes(DType dtype, const Sizes& matrix) {
  return {matrix[0], stored_size(dtype, matrix[1])};
}

Sizes read_shape(FieldReader& fields) {
  Sizes shape = parse_sizes(fields.require("shape"), "shape");
  require_rank(Tensor::contiguous(DType::kF32, shape, "shape"), 2, "shape", "[rows, columns]");
  return shape;
}

void normalize_values(Tensor& values, std::string_view what) {
  require_rank(values, 2, what, "[rows, columns]");
  normalize(values, what);
  require_float(values, what);
}

void require_narrow(const Tensor& codes, std::string_view what) {
  if (is_narrow(codes.dtype)) return;
  throw invalid(what, ": dtype is ", name(codes.dtype), ", but must be an FP8 type or e2m1");
}

Quantizer pair_up(Index rows, Index columns, const Destination& values,
                  const ScaledMatrix& result) {
  return {.rows = rows,
          .columns = columns,
          .values = values,
          .result = result,
          .format = format_of(result.codes.dtype),
          .cell_rows = static_cast<int>(std::gcd(result.block_rows, kQuantizeTile)),
          .cell_columns = static_cast<int>(std::gcd(result.block_columns, kQuantizeTile))};
}

}  // namespace

void QuantizeProblem::validate() {
  normalize_values(input, "input");
  require_narrow(output, "output");
  normalize_output(output, stored_sizes(output.dtype, input.sizes), "output");
  scaling.validate(input.sizes, "");
  normalize_scalar(amax, "amax");
  if (stochastic) seed = Tensor{DType::kI64, {1}, {0}};
  validate_transpose();
  if (scales_given) return;
  const DType scale = scaling.scale ? scaling.scale->dtype : DType::kF32;
  if (scaling.scale) require_no_overlap(*scaling.scale, "scale");
  if (scaling.tensor_scale && scale != DType::kE4m3) {
    throw invalid("tensor_scale: is found only for e4m3 scales, which need its range");
  }
  if (power_of_two && scale == DType::kE4m3)
    throw invalid("power_of_two: needs f32 or e8m0 scales");
  if (scale != DType::kF32 && !quantizer(0, {}).finds_scales_in_tile()) {
    throw invalid("block: ", name(scale), " scales need sides that are powers of two up to ",
                  kQuantizeTile, ", and at least ", kHadamardPoints, " columns");
  }
}

void QuantizeProblem::validate_transpose() {
  Scaling& own = transposed_scaling;
  if (!transposed) {
    if (hadamard) throw invalid("hadamard: needs the transposed result");
    if (own.scale || own.tensor_scale) throw invalid("scale_transposed: needs transposed");
    return;
  }
  require_dtype(*transposed, output.dtype, "transposed");
  normalize_output(*transposed, stored_sizes(output.dtype, reversed(input.sizes)), "transposed");
  if (hadamard && input.sizes[0] % kHadamardPoints != 0) {
    throw invalid("hadamard: needs a multiple of ", kHadamardPoints, " rows, not ", input.sizes[0]);
  }
  if (!own.scale && !own.tensor_scale) {
    if (scaling.block[0] == scaling.block[1] && !(hadamard && scaling.scale)) return;
    throw invalid("scale_transposed: is needed, unless the blocks are square and not rotated");
  }
  own.block = scaling.block;
  own.validate(reversed(input.sizes), "_transposed");
  if (!own.scale || !scaling.scale || own.scale->dtype != scaling.scale->dtype ||
      own.tensor_scale.has_value() != scaling.tensor_scale.has_value()) {
    throw invalid("scale_transposed: both results must have the same kinds of scale");
  }
  if (!scales_given) require_no_overlap(*own.scale, "scale_transposed");
}

Operands QuantizeProblem::operands() const {
  const bool found = !scales_given;
  return {{{"input", &input},
           {"output", &output, true},
           {"scale", pointer(scaling.scale), found},
           {"tensor_scale", pointer(scaling.tensor_scale), found},
           {"transposed", pointer(transposed), true},
           {"scale_transposed", pointer(transposed_scaling.scale), found},
           {"tensor_scale_transposed", pointer(transposed_scaling.tensor_scale), found},
           {"amax", pointer(amax), true},
           {"seed", pointer(seed)}}};
}

Quantizer QuantizeProblem::quantizer(Index result, const Buffers& buffers) const {
  const Destination values = as_matrix(input, buffers[kInput]);
  ScaledMatrix codes =
      scaling.bind(as_matrix(output, buffers[kOutput]), buffers[kScale], buffers[kTensorScale]);
  Quantizer q = pair_up(input.sizes[0], input.sizes[1], values, codes);
  if (result == 0) {
    q.amax = buffers[kAmax];
  } else {
    codes.codes = as_matrix(*transposed, buffers[kTransposed]);
    codes.scales = codes.scales.transposed();
    if (transposed_scaling.scale) {
      codes = transposed_scaling.bind(codes.codes, buffers[kTransposedScale],
                                      buffers[kTransposedTensorScale]);
    }
    q = pair_up(input.sizes[1], input.sizes[0], values.transposed(), codes);
    q.is_transpose = true;
    q.rotates = hadamard;
  }
  q.seed = buffers[kSeed];
  q.power_of_two = power_of_two;
  q.finds_scales = scaling.scale && !scales_given;
  q.owns_scales = result == 0 || transposed_scaling.scale;
  return q;
}

bool QuantizeProblem::measures() const {
  return quantizer(0, {}).measures_blocks() || (scaling.tensor_scale && !scales_given);
}

QuantizeProblem QuantizeProblem::parse(FieldReader& fields) {
  fields.direction({Direction::kForward});
  const Sizes shape = read_shape(fields);
  const DType narrow = parse_dtype(fields.find("output").value_or("e4m3"), "output");
  QuantizeProblem p;
  p.input = read_tensor(fields, "input", fields.dtype(), shape);
  p.output = read_tensor(fields, "output", narrow, stored_sizes(narrow, shape));
  p.scaling = Scaling::parse(fields, "", shape);
  const bool shares = fields.find("transposed") == "shared";
  if (shares || fields.flag("transposed")) {
    p.transposed = read_tensor(fields, "transposed", narrow, stored_sizes(narrow, reversed(shape)));
  }
  if (p.transposed && p.scaling.scale && !shares) {
    p.transposed_scaling = p.scaling;
    p.transposed_scaling.scale = read_tensor(fields, "scale_transposed", p.scaling.scale->dtype,
                                             p.scaling.scale_sizes(reversed(shape)));
  }
  p.amax = read_scalar(fields, "amax");
  p.scales_given = fields.flag("scales_given");
  p.power_of_two = fields.flag("power_of_two");
  p.stochastic = fields.flag("stochastic");
  p.hadamard = fields.flag("hadamard");
  p.validate();
  return p;
}

std::string QuantizeProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("shape", input.sizes);
  line.add("output", name(output.dtype));
  scaling.write(line, "");
  const std::optional<Tensor>& own_scale = transposed_scaling.scale;
  if (transposed) line.add("transposed", own_scale ? "on" : "shared");
  line.flag("amax", amax.has_value());
  line.flag("scales_given", scales_given);
  line.flag("power_of_two", power_of_two);
  line.flag("stochastic", stochastic);
  line.flag("hadamard", hadamard);
  line.strides("input", input);
  line.strides("output", output);
  if (transposed) line.strides("transposed", *transposed);
  if (own_scale) line.strides("scale_transposed", *own_scale);
  return line.finish(direction);
}

void DequantizeProblem::validate() {
  normalize_values(output, "output");
  require_no_overlap(output, "output");
  require_narrow(input, "input");
  if (input.sizes != stored_sizes(input.dtype, output.sizes)) {
    throw invalid("input: shape ", input.sizes, " does not hold an output of ", output.sizes);
  }
  normalize(input, "input");
  scaling.validate(output.sizes, "");
}

Operands DequantizeProblem::operands() const {
  return {{{"input", &input},
           {"output", &output, true},
           {"scale", pointer(scaling.scale)},
           {"tensor_scale", pointer(scaling.tensor_scale)}}};
}

Quantizer DequantizeProblem::quantizer(const Buffers& buffers) const {
  return pair_up(
      output.sizes[0], output.sizes[1], as_matrix(output, buffers[kOutput]),
      scaling.bind(as_matrix(input, buffers[kInput]), buffers[kScale], buffers[kTensorScale]));
}

DequantizeProblem DequantizeProblem::parse(FieldReader& fields) {
  fields.direction({Direction::kForward});
  const Sizes shape = read_shape(fields);
  const DType narrow = parse_dtype(fields.find("dtype").value_or("e4m3"), "dtype");
  DequantizeProblem p;
  p.input = read_tensor(fields, "input", narrow, stored_sizes(narrow, shape));
  p.output = read_tensor(fields, "output",
                         parse_dtype(fields.find("output").value_or("f32"), "output"), shape);
  p.scaling = Scaling::parse(fields, "", shape);
  p.validate();
  return p;
}

std::string DequantizeProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("shape", output.sizes);
  line.add("output", name(output.dtype));
  scaling.write(line, "");
  line.strides("input", input);
  line.strides("output", output);
  return line.finish(direction);
}

}  // namespace tw
