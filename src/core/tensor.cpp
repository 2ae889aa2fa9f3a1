#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace tw {
namespace {

// `order` lists the axes from the outermost in memory to the innermost.
Tensor dense(DType dtype, Sizes sizes, const Sizes& order, std::string_view what) {
  check_sizes(sizes, what);
  Sizes strides(sizes.size());
  Index stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= max(sizes[*axis], 1);
  }
  return {dtype, std::move(sizes), std::move(strides)};
}

Sizes natural_order(const Sizes& sizes) {
  Sizes order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

void check_sizes(const Sizes& sizes, std::string_view what) {
  if (std::ssize(sizes) > kMaxRank) {
    throw invalid(what, ": ", sizes.size(), " axes are more than the limit of ", kMaxRank);
  }
  Index product = 1;
  for (const Index size : sizes) {
    if (size < 0) throw invalid(what, ": shape ", sizes, " has a negative size");
    if (__builtin_mul_overflow(product, max(size, 1), &product) || product > kMaxElements) {
      throw invalid(what, ": shape ", sizes, " is too large; the limit is 2^56 elements");
    }
  }
}

Tensor Tensor::contiguous(DType dtype, Sizes sizes, std::string_view what) {
  const Sizes order = natural_order(sizes);
  return dense(dtype, std::move(sizes), order, what);
}

Tensor Tensor::channels_last(DType dtype, Sizes sizes, std::string_view what) {
  Sizes order = natural_order(sizes);
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return dense(dtype, std::move(sizes), order, what);
}

Index Tensor::elements() const {
  return std::accumulate(sizes.begin(), sizes.end(), Index{1}, std::multiplies<>());
}

Index Tensor::offset(const Sizes& index) const {
  return std::inner_product(index.begin(), index.end(), strides.begin(), Index{0});
}

Index Tensor::lowest_offset() const {
  Index lowest = 0;
  for (Index axis = 0; axis < rank(); ++axis) lowest += min(strides[axis], 0) * (sizes[axis] - 1);
  return elements() == 0 ? 0 : lowest;
}

Index Tensor::span() const {
  Index span = 1;
  for (Index axis = 0; axis < rank(); ++axis) span += std::abs(strides[axis]) * (sizes[axis] - 1);
  return elements() == 0 ? 0 : span;
}

bool Tensor::same_layout(const Tensor& other) const {
  for (Index axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] > 1 && strides[axis] != other.strides[axis]) return elements() == 0;
  }
  return true;
}

void normalize(Tensor& tensor, std::string_view what) {
  check_sizes(tensor.sizes, what);
  if (tensor.strides.size() != tensor.sizes.size()) {
    throw invalid(what, ": ", tensor.strides.size(), " strides for ", tensor.rank(), " axes");
  }
  Index room = kMaxElements;
  for (Index axis = 0; axis < tensor.rank(); ++axis) {
    Index& stride = tensor.strides[axis];
    const Index steps = tensor.sizes[axis] - 1;
    if (steps == 0 || tensor.elements() == 0) {
      stride = 0;
    } else if (stride > room / steps || stride < -room / steps) {
      throw invalid(what, ": strides ", tensor.strides, " reach beyond 2^56 elements");
    }
    room -= std::abs(stride) * steps;
  }
}

void normalize_output(Tensor& tensor, const Sizes& sizes, std::string_view what) {
  if (tensor.sizes != sizes) {
    throw invalid(what, ": shape is ", tensor.sizes, ", but the result is ", sizes);
  }
  normalize(tensor, what);
  require_no_overlap(tensor, what);
}

void require_no_overlap(const Tensor& tensor, std::string_view what) {
  if (tensor.elements() == 0) return;
  const Sizes& sizes = tensor.sizes;
  std::vector<std::pair<Index, Index>> axes;
  for (Index axis = 0; axis < tensor.rank(); ++axis) {
    if (sizes[axis] > 1) axes.emplace_back(std::abs(tensor.strides[axis]), sizes[axis]);
  }
  std::sort(axes.begin(), axes.end());
  Index inner_span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < inner_span) {
      throw invalid(what, ": strides ", tensor.strides, " make the axes of ", sizes, " overlap");
    }
    inner_span += stride * (size - 1);
  }
}

void require_rank(const Tensor& tensor, Index rank, std::string_view what, std::string_view axes) {
  if (tensor.rank() != rank) {
    throw invalid(what, ": has ", tensor.rank(), " axes, but needs ", rank, ", ", axes);
  }
}

void require_sizes(const Tensor& tensor, const Sizes& sizes, std::string_view what) {
  if (tensor.sizes != sizes)
    throw invalid(what, ": shape is ", tensor.sizes, ", but must be ", sizes);
}

void require_integer(const Tensor& tensor, std::string_view what) {
  if (!is_integer(tensor.dtype)) {
    throw invalid(what, ": dtype is ", name(tensor.dtype), ", but must be i32 or i64");
  }
}

void require_dtype(const Tensor& tensor, DType dtype, std::string_view what) {
  if (tensor.dtype != dtype) {
    throw invalid(what, ": dtype is ", name(tensor.dtype), ", but must be ", name(dtype));
  }
}

void require_float(const Tensor& tensor, std::string_view what) {
  if (!is_float(tensor.dtype)) {
    throw invalid(what, ": dtype is ", name(tensor.dtype), ", but must be f32, f16 or bf16");
  }
}

Tensor broadcast(const Tensor& tensor, const Sizes& sizes, std::string_view what) {
  check_sizes(sizes, what);
  Tensor view{tensor.dtype, sizes, Sizes(sizes.size(), 0)};
  const Index added = view.rank() - tensor.rank();
  for (Index axis = 0; axis < tensor.rank(); ++axis) {
    const Index size = tensor.sizes[axis];
    if (added < 0 || (size != 1 && size != sizes[added + axis])) {
      throw invalid(what, ": shape ", tensor.sizes, " does not broadcast to ", sizes);
    }
    if (size != 1) view.strides[added + axis] = tensor.strides[axis];
  }
  return view;
}

Sizes unravel(Index position, const Sizes& sizes) {
  Sizes index(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0;) index[axis] = take_digit(position, sizes[axis]);
  return index;
}

}  // namespace tw
