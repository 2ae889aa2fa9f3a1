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
Tensor matrices(DType dtype, Sizes sizes, char layout, std::string_view what) {
  Tensor tensor = Tensor::contiguous(dtype, std::move(sizes), what);
  if (layout == 't') {
    const Index rows = tensor.rank() - 2;
    tensor.strides[rows] = 1;
    tensor.strides[rows + 1] = tensor.sizes[rows];
  }
  return tensor;
}

Tensor dense_like(const Tensor& tensor, char layout) {
  return matrices(tensor.dtype, tensor.sizes, layout, "tensor");
}

char layout_of(const Tensor& tensor) {
  return !tensor.same_layout(dense_like(tensor, 'n')) && tensor.same_layout(dense_like(tensor, 't'))
             ? 't'
             : 'n';
}

}  // namespace

Sizes MatmulProblem::output_sizes() const {
  if (a.rank() < 2) throw invalid("a: has ", a.rank(), " axes, but needs at least 2");
  if (b.rank() < 2) throw invalid("b: has ", b.rank(), " axes, but needs at least 2");
  if (b.sizes[b.rank() - 2] != k()) {
    throw invalid("b: shape ", b.sizes, " needs ", k(), " rows to multiply a of shape ", a.sizes);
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
  require_dtype(b, dtype(), "b");
  require_dtype(output, dtype(), "output");
  a = broadcast(a, with_matrix(batch_sizes(output), m(), k()), "a");
  b = broadcast(b, with_matrix(batch_sizes(output), k(), n()), "b");
  if (bias) {
    normalize(*bias, "bias");
    require_dtype(*bias, dtype(), "bias");
    bias = broadcast(*bias, {n()}, "bias");
  }
}

Operands MatmulProblem::operands() const {
  return {{{"a", &a}, {"b", &b}, {"bias", bias ? &*bias : nullptr}, {"output", &output, true}}};
}

double MatmulProblem::flops() const {
  return 2 * static_cast<double>(output.elements()) * static_cast<double>(k());
}

MatmulProblem MatmulProblem::parse(FieldReader& fields) {
  const DType dtype = fields.dtype();
  const auto size = [&](std::string_view key) {
    const Index value = parse_integer(fields.require(key), key);
    if (value < 0) throw invalid(key, ": ", value, " is negative");
    return value;
  };
  const Index m = size("m"), n = size("n"), k = size("k");
  const auto batch_text = fields.find("batch");
  const Sizes batch = batch_text ? parse_sizes(*batch_text, "batch") : Sizes{};
  const std::string_view layout = fields.find("layout").value_or("nn");
  if (layout.size() != 2 || layout.find_first_not_of("nt") != std::string_view::npos) {
    throw invalid("layout: ", quote(layout), " is not one of nn, nt, tn, tt");
  }

  MatmulProblem matmul;
  matmul.a = fields.strided("a", matrices(dtype, with_matrix(batch, m, k), layout[0], "a"));
  matmul.b = fields.strided("b", matrices(dtype, with_matrix(batch, k, n), layout[1], "b"));
  matmul.output =
      fields.strided("output", matrices(dtype, with_matrix(batch, m, n), 'n', "output"));
  if (fields.flag("bias")) matmul.bias = fields.strided("bias", Tensor::contiguous(dtype, {n}));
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
  line.flag("bias", bias.has_value());
  const std::string layout = {layout_of(a), layout_of(b)};
  if (layout != "nn") line.add("layout", layout);
  line.strides("a", a, dense_like(a, layout[0]));
  line.strides("b", b, dense_like(b, layout[1]));
  if (bias) line.strides("bias", *bias, dense_like(*bias, 'n'));
  line.strides("output", output, dense_like(output, 'n'));
  return line.finish(direction);
}

}  // namespace tw
