#include "core/product.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

namespace tw {
namespace {

// Merges `outer` into `inner` if stepping along it is the same as stepping on past inner's end.
bool merge(ProductAxis& inner, const ProductAxis& outer) {
  const bool continues = outer.a == inner.a * inner.size && outer.b == inner.b * inner.size &&
                         outer.bias == inner.bias * inner.size &&
                         outer.output == inner.output * inner.size &&
                         outer.addend == inner.addend * inner.size;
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

// The channels and the taps as one loop, if they are evenly spaced in the input and the weight.
std::optional<Loop> single_sum(const Correlation& nest) {
  std::vector<Loop> loops = {nest.channels};
  for (const SlidingAxis& axis : nest.axes) {
    loops.emplace_back(axis.taps).step.input = axis.dilation * axis.input_stride;
  }
  std::ranges::sort(loops, {}, [](const Loop& loop) { return std::abs(loop.step.input); });
  Loop sum;
  for (const Loop& loop : loops) {
    if (!merge(sum, loop)) return std::nullopt;
  }
  return sum;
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

Product Product::of(const Correlation& nest, const Slots& slots) {
  const auto in_elements = [bytes = size_of(nest.dtype)](const Loop& loop) {
    const auto [input, weight, output, bias, addend] = loop.step;
    return ProductAxis{loop.size,    input / bytes,  weight / bytes,
                       bias / bytes, output / bytes, addend / bytes};
  };
  Loop origin{.step = nest.origin};
  std::vector<ProductAxis> axes = {in_elements(nest.groups)};
  for (const Loop& phases : nest.phases) axes.push_back(in_elements(phases));
  for (const SlidingAxis& axis : nest.axes) {
    Loop outputs = axis.outputs;
    outputs.step.input = axis.stride * axis.input_stride;
    axes.push_back(in_elements(outputs));
    origin.step.input += axis.first_input * axis.input_stride;
  }
  Product product{.dtype = nest.dtype,
                  .activation = nest.activation,
                  .m = {},
                  .n = in_elements(nest.filters),
                  .k = in_elements(single_sum(nest).value_or(nest.channels)),
                  .batch = {},
                  .origin = in_elements(origin),
                  .a_slot = slots.input,
                  .b_slot = slots.weight,
                  .bias_slot = slots.bias,
                  .output_slot = slots.output,
                  .addend_slot = slots.addend};
  add_batch_axes(product, axes);
  return product;
}

Product Product::transposed() const {
  Product other = *this;
  std::swap(other.m, other.n);
  std::swap(other.a_slot, other.b_slot);
  for (ProductAxis* axis : {&other.m, &other.n, &other.k, &other.origin})
    std::swap(axis->a, axis->b);
  for (ProductAxis& axis : other.batch) std::swap(axis.a, axis.b);
  return other;
}

Index Product::count() const {
  Index count = 1;
  for (const ProductAxis& axis : batch) count *= axis.size;
  return count;
}

std::string why_not_a_product(const Lowering& lowering) {
  for (const Correlation& nest : lowering.parts) {
    if (!single_sum(nest)) return "the filter is larger than 1x1, and its windows are not rows";
    if (!nest.empty() && std::ranges::any_of(nest.axes, &SlidingAxis::has_padding)) {
      return "the input is padded";
    }
  }
  return {};
}

}  // namespace tw
