// The shape of a tensor in memory, without its data.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/index.h"

namespace tw {

using Sizes = std::vector<Index>;

// Bounds element counts and offsets, so that sums of a few of them, in bytes, cannot overflow.
constexpr Index kMaxElements = Index{1} << 56;
constexpr Index kMaxRank = 64;

struct Tensor {
  DType dtype = DType::kF32;
  Sizes sizes;
  Sizes strides;  // In elements; may be zero or negative.

  // These throw an Error that names `what` if a size is negative or the tensor is too large.
  static Tensor contiguous(DType dtype, Sizes sizes, std::string_view what = "tensor");
  static Tensor channels_last(DType dtype, Sizes sizes, std::string_view what = "tensor");

  Index rank() const { return std::ssize(sizes); }
  Index elements() const;
  Index byte_stride(Index axis) const { return strides[axis] * size_of(dtype); }
  Index offset(const Sizes& index) const;  // In elements.

  // The lowest offset, and the number of elements from there to the highest.
  Index lowest_offset() const;
  Index span() const;

  // Whether both put every element at the same offset. The sizes must agree.
  bool same_layout(const Tensor& other) const;
};

// Throws if a size is negative, or their product is too large.
void check_sizes(const Sizes& sizes, std::string_view what);
// Validates a caller's tensor, and zeroes the strides that address nothing.
void normalize(Tensor& tensor, std::string_view what);
// The same for an output, which must have these sizes and a place of its own for each element.
void normalize_output(Tensor& tensor, const Sizes& sizes, std::string_view what);

void require_no_overlap(const Tensor& tensor, std::string_view what);
void require_rank(const Tensor& tensor, Index rank, std::string_view what, std::string_view axes);
void require_sizes(const Tensor& tensor, const Sizes& sizes, std::string_view what);
void require_integer(const Tensor& tensor, std::string_view what);
void require_dtype(const Tensor& tensor, DType dtype, std::string_view what);
void require_float(const Tensor& tensor, std::string_view what);

// A view with these sizes, by NumPy's broadcasting rule.
Tensor broadcast(const Tensor& tensor, const Sizes& sizes, std::string_view what);

// The index of the element that comes `position`th in row-major order.
Sizes unravel(Index position, const Sizes& sizes);

constexpr size_t kMaxOperands = 22;

// One tensor of a problem.
struct Operand {
  std::string_view name;
  const Tensor* tensor = nullptr;  // Null if the problem leaves it out.
  bool is_output = false;
  bool is_updated = false;  // An output whose old contents are added to, or partly kept.
};
inline const Tensor* pointer(const std::optional<Tensor>& tensor) {
  return tensor ? &*tensor : nullptr;
}
using Operands = std::array<Operand, kMaxOperands>;

// Each operand's element (0, ..., 0), indexed by the problem's Slot. Inputs are only read.
using Buffers = std::array<std::byte*, kMaxOperands>;

}  // namespace tw
