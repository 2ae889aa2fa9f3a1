// The matmul kernels' arguments, and how each operand is fetched.
#include <algorithm>

#include "gpu/plans.h"
#include "gpu/tiled_product.h"

namespace tw::gpu {
namespace {

// The elements that one operand has, however often the batch repeats them.
double operand_elements(const Product& p, const ProductAxis& rows, Index ProductAxis::* stride) {
  double count = volume(rows.size, p.k.size);
  for (const ProductAxis& axis : p.batch) count *= volume(axis.*stride == 0 ? 1 : axis.size);
  return count;
}

}  // namespace

std::vector<Configuration> matmul_plans(Product product, const Device& device,
                                        const Allowance& allowance, Result result) {
  // The kernels store along their rows, so those should be the output's contiguous axis.
  const bool is_plain = !product.has_gate() && !product.has_row_sums();
  if (is_plain && product.m.output == 1 && product.n.output != 1) product = product.transposed();
  const Product& p = product;
  const Index bytes = size_of(p.dtype), result_bytes = result == Result::kF32 ? 4 : bytes;
  const auto strides = [&](Index ProductAxis::* tensor, const ProductAxis& rows,
                           const ProductAxis& columns, Index unit) {
    return matrix(p.origin.*tensor * unit, rows.*tensor * unit, columns.*tensor * unit);
  };
  MatmulArguments a;
  a.rows = p.count() == 0 ? 0 : p.n.size;
  a.columns = p.m.size;
  a.terms = p.k.size;
  a.steps = ceil_div(a.terms, step_terms(p.dtype));
  a.left = strides(&ProductAxis::b, p.n, p.k, bytes);
  a.right = strides(&ProductAxis::a, p.m, p.k, bytes);
  a.bias = strides(&ProductAxis::bias, p.n, p.m, bytes);
  a.addend = strides(&ProductAxis::addend, p.n, p.m, result_bytes);
  a.output = strides(&ProductAxis::output, p.n, p.m, result_bytes);
  a.activation = p.activation;
  a.fp32_result = result == Result::kF32;
  a.addend_in_chunks =
      runs_in_chunks(a.rows, a.addend.row_stride, result_bytes, a.addend.column_stride);
  a.output_in_chunks =
      runs_in_chunks(a.rows, a.output.row_stride, result_bytes, a.output.column_stride);

  const Fetch left = fetch_for(a.left, a.rows, a.terms, bytes);
  const Fetch right = fetch_for(a.right, a.columns, a.terms, bytes);
  bool gathers =
      left == Fetch::gather || right == Fetch::gather || !in_chunks(a.left.data, a.right.data);
  if (p.gate.step == GateStep::kApply) {
    a.rows *= 2;
    gathers |= left == Fetch::along_rows;  // A chunk cannot hold rows of both weights.
  }
  std::vector<BatchAxis> batch;
  for (const ProductAxis& given : p.batch) {
    const BatchAxis& axis = batch.emplace_back(
        BatchAxis{divisor(given.size), given.b * bytes, given.a * bytes, given.bias * bytes,
                  given.addend * result_bytes, given.output * result_bytes});
    gathers |= !in_chunks(axis.left, axis.right);
    a.addend_in_chunks &= in_chunks(axis.addend);
    a.output_in_chunks &= in_chunks(axis.output);
  }

  TiledProduct any{.op = MatmulProblem::kOp,
                   .dtype = p.dtype,
                   .arguments = a,
                   .left_slot = p.b_slot,
                   .right_slot = p.a_slot,
                   .bias_slot = p.bias_slot,
                   .addend_slot = p.addend_slot,
                   .output_slot = p.output_slot,
                   .operand_bytes = volume(bytes) * (operand_elements(p, p.m, &ProductAxis::a) +
                                                     operand_elements(p, p.n, &ProductAxis::b)),
                   .gate = p.gate,
                   .column_sums = p.row_sums};
  any.set_batch(batch);
  TiledProduct best = any;
  if (!gathers) {
    best.left = left;
    best.right = right;
  }
  return tiled_plans(best, any, device, allowance);
}

}  // namespace tw::gpu
