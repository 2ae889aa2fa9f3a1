// A walk over a tensor's memory.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "core/tensor.h"

namespace tw {

// Calls visit(address) for each distinct element, roughly in memory order.
template <class Visit>
void for_each_element(const Tensor& tensor, std::byte* origin, const Visit& visit) {
  if (tensor.elements() == 0) return;
  std::vector<std::pair<Index, Index>> axes;  // Stride in bytes, and size.
  for (Index axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0) continue;
    axes.emplace_back(std::abs(tensor.byte_stride(axis)), tensor.sizes[axis]);
  }
  std::sort(axes.begin(), axes.end());
  std::pair<Index, Index> inner = {size_of(tensor.dtype), 1};
  auto outer = axes.begin();
  for (; outer != axes.end() && (inner.second == 1 || outer->first == inner.first * inner.second);
       ++outer) {
    inner = {inner.second == 1 ? outer->first : inner.first, inner.second * outer->second};
  }
  Index runs = 1;
  for (auto axis = outer; axis != axes.end(); ++axis) runs *= axis->second;

  for (Index run = 0; run < runs; ++run) {
    std::byte* start = origin + tensor.lowest_offset() * size_of(tensor.dtype);
    Index rest = run;
    for (auto axis = outer; axis != axes.end(); ++axis) {
      start += take_digit(rest, axis->second) * axis->first;
    }
    for (Index i = 0; i < inner.second; ++i) visit(start + i * inner.first);
  }
}

}  // namespace tw
