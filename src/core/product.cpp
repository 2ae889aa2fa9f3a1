#include "core/product.h"

#include <algorithm>
#include <utility>

namespace tw {
namespace {

// Merges `outer` into `inner` if stepping along it is the same as stepping on past inner's end.
bool merge(ProductAxis& inner, const ProductAxis& outer) {
  const bool continues = outer.a == inner.a * inner.size && outer.b == inner.b * inner.size &&
                         outer.bias == inner.bias * inner.size &&
                         outer.output == inner.output * inner.size;
  if (inner.size == 1) {
    inner = outer;
    return true;
  }
  if (continues) inner.size *= outer.size;
  return continues;
}

// `axes` go from the outermost to the innermost.
void add_batch_axes(Product& product, const std::vector<ProductAxis>& axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size == 1) continue;
    // The bias may vary along the columns, so it must not along the rows.
    if (axis->b == 0 && axis->bias == 0 && merge(product.m, *axis)) continue;
    if (axis->a == 0 && merge(product.n, *axis)) continue;
    if (product.batch.empty() || !merge(product.batch.back(), *axis))
      product.batch.push_back(*axis);
  }
}

}  // namespace

Product Product::of(const MatmulProblem& matmul) {
  const Sizes &a = matmul.a.strides, &b = matmul.b.strides, &output = matmul.output.strides;
  const Index row = matmul.output.rank() - 2, column = row + 1;
  Product product;
  product.dtype = matmul.dtype();
  product.m = {.size = matmul.m(), .a = a[row], .output = output[row]};
  product.n = {.size = matmul.n(),
               .b = b[column],
               .bias = matmul.bias ? matmul.bias->strides[0] : 0,
               .output = output[column]};
  product.k = {.size = matmul.k(), .a = a[column], .b = b[row]};
  std::vector<ProductAxis> batch(row);
  for (Index i = 0; i < row; ++i) batch[i] = {matmul.output.sizes[i], a[i], b[i], 0, output[i]};
  add_batch_axes(product, batch);
  return product;
}

Product Product::of(const ConvProblem& conv) {
  const Sizes &input = conv.input.strides, &weight = conv.weight.strides;
  const Sizes& output = conv.output.strides;
  const Index channels = conv.group_inputs(), filters = conv.group_outputs();
  const Index bias = conv.bias ? conv.bias->strides[0] : 0;
  Product product;
  product.dtype = conv.dtype();
  product.n = {.size = filters, .b = weight[0], .bias = bias, .output = output[1]};
  product.k = {.size = channels, .a = input[1], .b = weight[1]};
  std::vector<ProductAxis> axes = {
      {conv.groups, channels * input[1], filters * weight[0], filters * bias, filters * output[1]},
      {.size = conv.batch(), .a = input[0], .output = output[0]}};
  for (const ConvAxis& axis : conv.axes()) {
    if (axis.outputs == 1) continue;
    axes.push_back(
        {.size = axis.outputs, .a = axis.stride * axis.input_stride, .output = axis.output_stride});
  }
  add_batch_axes(product, axes);
  return product;
}

Product Product::transposed() const {
  Product other = *this;
  std::swap(other.m, other.n);
  std::swap(other.a_slot, other.b_slot);
  for (ProductAxis* axis : {&other.m, &other.n, &other.k}) std::swap(axis->a, axis->b);
  for (ProductAxis& axis : other.batch) std::swap(axis.a, axis.b);
  return other;
}

Index Product::count() const {
  Index count = 1;
  for (const ProductAxis& axis : batch) count *= axis.size;
  return count;
}

std::string why_not_a_product(const ConvProblem& conv) {
  for (const ConvAxis& axis : conv.axes()) {
    if (axis.taps != 1) return "the filter is larger than 1x1";
    if (axis.pad_before != 0 || axis.pad_after != 0) return "the input is padded";
  }
  return {};
}

}  // namespace tw
