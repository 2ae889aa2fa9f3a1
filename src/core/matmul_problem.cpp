#include "core/matmul_problem.h"

#include <utility>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

Sizes batch_sizes(const Tensor& matrices) {
  return {matrices.sizes.begin(), matrices.sizes.end() - 2};
}

Sizes with_matrix(Sizes batch, Index rows, Index columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

// Dense matrices, each stored by rows ('n') or by columns ('t').
Tensor dense_matrices(DType dtype, Sizes sizes, char layout, std::string_view what) {
  Tensor tensor = Tensor::contiguous(dtype, std::move(sizes), what);
  if (layout == 't') {
    const Index rows = tensor.rank() - 2;
    tensor.strides[rows] = 1;
    tensor.strides[rows + 1] = tensor.sizes[rows];
  }
  return tensor;
}

Tensor dense_like(const Tensor& tensor, char layout) {
  return dense_matrices(tensor.dtype, tensor.sizes, layout, "tensor");
}

char layout_of(const Tensor& tensor) {
  return !tensor.same_layout(dense_like(tensor, 'n')) && tensor.same_layout(dense_like(tensor, 't'))
             ? 't'
             : 'n';
}

// What a line means if it does not say.
DType usual_output(DType a) { return is_narrow(a) ? DType::kBf16 : a; }
DType usual_bias(DType output) { return usual_output(output); }
std::string_view usual_layout(DType a, DType b) {
  return is_narrow(a) || is_narrow(b) ? "nt" : "nn";
}

}  // namespace

// An odd sum leaves half of E2M1's last byte unused, which only an unpacked operand can tell.
Index MatmulProblem::k() const {
  if (a.dtype != DType::kE2m1) return a.sizes.back();
  return b.dtype == DType::kE2m1 ? 2 * a.sizes.back() : b.sizes[b.rank() - 2];
}

Sizes MatmulProblem::output_sizes() const {
  if (a.rank() < 2) throw invalid("a: has ", a.rank(), " axes, but needs at least 2");
  if (b.rank() < 2) throw invalid("b: has ", b.rank(), " axes, but needs at least 2");
  check_sizes(a.sizes, "a");
  check_sizes(b.sizes, "b");
  if (b.sizes[b.rank() - 2] != stored_size(b.dtype, k()) ||
      a.sizes.back() != stored_size(a.dtype, k())) {
    const Index rows = stored_size(b.dtype, a.sizes.back() << packing_bits(a.dtype));
    throw invalid("b: shape ", b.sizes, " needs ", rows, " rows to multiply a of shape ", a.sizes);
  }
  Sizes batch = batch_sizes(a), other = batch_sizes(b);
  if (batch.size() < other.size()) std::swap(batch, other);
  auto size = batch.end() - std::ssize(other);
  for (const Index other_size : other) {
    if (*size == 1) *size = other_size;
    if (other_size != 1 && other_size != *size) {
      throw invalid("b: the batch axes of ", b.sizes, " do not broadcast with a's, ", a.sizes);
    }
    ++size;
  }
  return with_matrix(std::move(batch), m(), n());
}

void MatmulProblem::validate() {
  normalize(a, "a");
  normalize(b, "b");
  normalize_output(output, output_sizes(), "output");
  validate_types();
  a = broadcast(a, with_matrix(batch_sizes(output), m(), a.sizes.back()), "a");
  b = broadcast(b, with_matrix(batch_sizes(output), b.sizes[b.rank() - 2], n()), "b");
  if (bias) {
    normalize(*bias, "bias");
    bias = broadcast(*bias, {n()}, "bias");
  }
  a_scaling.validate({m(), k()}, "_a");
  b_scaling.validate({k(), n()}, "_b");
  normalize_scalar(output_scale, "output_scale");
  normalize_scalar(amax, "amax");
}

void MatmulProblem::validate_types() {
  if (is_scaled()) {
    if (!is_narrow(a.dtype)) require_float(a, "a");
    if (!is_narrow(b.dtype)) require_float(b, "b");
    if (!is_fp8(output.dtype)) require_float(output, "output");
    if (bias) require_float(*bias, "bias");
    return;
  }
  require_dtype(b, dtype(), "b");
  require_dtype(output, dtype(), "output");
  if (bias) require_dtype(*bias, dtype(), "bias");
  const Operands all = operands();
  for (size_t slot = kScaleA; slot <= kAmax; ++slot) {
    if (all[slot].tensor) throw invalid(all[slot].name, ": needs an operand of FP8 or e2m1");
  }
}

Operands MatmulProblem::operands() const {
  return {{{"a", &a},
           {"b", &b},
           {"bias", pointer(bias)},
           {"output", &output, true},
           {"scale_a", pointer(a_scaling.scale)},
           {"scale_b", pointer(b_scaling.scale)},
           {"tensor_scale_a", pointer(a_scaling.tensor_scale)},
           {"tensor_scale_b", pointer(b_scaling.tensor_scale)},
           {"output_scale", pointer(output_scale)},
           {"amax", pointer(amax), true}}};
}

ScaledProduct MatmulProblem::scaled_product(const Buffers& buffers, Index matrix) const {
  const auto in_batch = [&](const Tensor& tensor, Slot slot) {
    std::byte* data = buffers[slot];
    for (Index axis = 0, rest = matrix; data && axis < output.rank() - 2; ++axis) {
      data += take_digit(rest, output.sizes[axis]) * tensor.byte_stride(axis);
    }
    return as_matrix(tensor, data);
  };
  ScaledMatrix left = a_scaling.bind(in_batch(a, kA), buffers[kScaleA], buffers[kTensorScaleA]);
  ScaledMatrix right =
      b_scaling.bind(in_batch(b, kB).transposed(), buffers[kScaleB], buffers[kTensorScaleB]);
  right.scales = right.scales.transposed();
  std::swap(right.block_rows, right.block_columns);
  for (Index* terms : {&left.block_columns, &right.block_columns}) {
    if (*terms >= k()) *terms = kWholeAxis;
  }
  return {m(),
          n(),
          k(),
          left,
          right,
          bias ? Destination{buffers[kBias], bias->dtype, 0, bias->byte_stride(0)} : Destination{},
          in_batch(output, kOutput),
          buffers[kOutputScale],
          buffers[kAmax]};
}

double MatmulProblem::flops() const {
  return 2 * static_cast<double>(output.elements()) * static_cast<double>(k());
}

MatmulProblem MatmulProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  const Index m = fields.size("m"), n = fields.size("n"), k = fields.size("k");
  const auto batch_text = fields.find("batch");
  const Sizes batch = batch_text ? parse_sizes(*batch_text, "batch") : Sizes{};
  const auto type = [&](std::string_view key, DType usual) {
    const auto text = fields.find(key);
    return text && !find_switch(*text) ? parse_dtype(*text, key) : usual;
  };
  const DType b_type = type("b", dtype), output_type = type("output", usual_output(dtype));
  const std::string_view layout = fields.find("layout").value_or(usual_layout(dtype, b_type));
  if (layout.size() != 2 || layout.find_first_not_of("nt") != std::string_view::npos) {
    throw invalid("layout: ", quote(layout), " is not one of nn, nt, tn, tt");
  }

  MatmulProblem matmul;
  const auto read = [&](std::string_view key, DType of, Index rows, Index columns, char order) {
    return fields.strided(key, dense_matrices(of, with_matrix(batch, rows, columns), order, key));
  };
  matmul.a = read("a", dtype, m, stored_size(dtype, k), layout[0]);
  matmul.b = read("b", b_type, stored_size(b_type, k), n, layout[1]);
  matmul.output = read("output", output_type, m, n, 'n');
  if (find_switch(fields.find("bias").value_or("off")).value_or(true)) {
    matmul.bias =
        fields.strided("bias", Tensor::contiguous(type("bias", usual_bias(output_type)), {n}));
  }
  matmul.a_scaling = Scaling::parse(fields, "_a", {m, matmul.k()});
  matmul.b_scaling = Scaling::parse(fields, "_b", {matmul.k(), n});
  matmul.output_scale = read_scalar(fields, "output_scale");
  matmul.amax = read_scalar(fields, "amax");
  matmul.direction = fields.direction({Direction::kForward, Direction::kBackward});
  matmul.validate();
  return matmul;
}

std::string MatmulProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("m", m());
  line.add("n", n());
  line.add("k", k());
  if (output.rank() > 2) line.add("batch", batch_sizes(output));
  if (b.dtype != dtype()) line.add("b", name(b.dtype));
  if (output.dtype != usual_output(dtype())) line.add("output", name(output.dtype));
  const bool names_bias = bias && bias->dtype != usual_bias(output.dtype);
  names_bias ? line.add("bias", name(bias->dtype)) : line.flag("bias", bias.has_value());
  a_scaling.write(line, "_a");
  b_scaling.write(line, "_b");
  line.flag("output_scale", output_scale.has_value());
  line.flag("amax", amax.has_value());
  const std::string layout = {layout_of(a), layout_of(b)};
  if (layout != usual_layout(a.dtype, b.dtype)) line.add("layout", layout);
  line.strides("a", a, dense_like(a, layout[0]));
  line.strides("b", b, dense_like(b, layout[1]));
  if (bias) line.strides("bias", *bias, dense_like(*bias, 'n'));
  line.strides("output", output, dense_like(output, 'n'));
  return line.finish(direction);
}

}  // namespace tw
