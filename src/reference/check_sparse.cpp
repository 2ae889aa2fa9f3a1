#include <cmath>
#include <limits>
#include <tuple>

#include "reference/check_operators.h"
#include "reference/samples.h"

namespace tw::reference {
namespace {

// Of the packed matrix whose values are in this slot, and its positions in the next.
double packed_element(const Values& at, int slot, Index row, Index column) {
  const std::uint32_t four = at.word(slot + 1, column / 32, row) >> column % 32 / 4 * 4;
  const Index low = four % 4, high = four / 4 % 4;
  if (low >= high) return std::numeric_limits<double>::quiet_NaN();
  if (column % 4 != low && column % 4 != high) return 0;
  return at(slot, row, column / 4 * 2 + (column % 4 == high ? 1 : 0));
}

// The mask of the tile that starts here, by sorting.
std::uint32_t best_mask(const SparsifyProblem& p, const Values& at, Index row, Index column) {
  const bool by_size = p.how == Pruning::kLargestAbsGreedy || p.how == Pruning::kLargestAbsInRows;
  const bool by_rows = p.how != Pruning::kLargestGreedy && p.how != Pruning::kLargestAbsGreedy;
  const Sizes& sizes = p.matrix().sizes;
  std::vector<std::tuple<int, bool, double, int>> order;
  for (int e = 0; e < 16; ++e) {
    if (row + e / 4 >= sizes[0] || column + e % 4 >= sizes[1]) continue;
    const double x = at(p.kInput, row + e / 4, column + e % 4);
    order.emplace_back(by_rows ? e / 4 : 0, !std::isnan(x),
                       std::isnan(x) ? 0
                       : by_size     ? -std::abs(x)
                                     : -x,
                       e);
  }
  std::ranges::sort(order);
  int in_row[4] = {}, in_column[4] = {};
  std::uint32_t mask = 0;
  for (const auto& each : order) {
    const int e = std::get<3>(each), quota = p.how == Pruning::kCausal1122 && e < 8 ? 1 : 2;
    if (in_row[e / 4] == quota || (limits_columns(p.how) && in_column[e % 4] == 2)) continue;
    ++in_row[e / 4];
    ++in_column[e % 4];
    mask |= 1U << e;
  }
  return mask;
}

}  // namespace

void compare_to(const SparsifyProblem& p, const Buffers& data, double share, Comparison& result) {
  using enum SparsifyProblem::Slot;
  const Values at(p, data);
  // Nothing here is rounded, so any difference is a failure.
  const auto expect = [&](double value, double expected) {
    result.output.add(value == expected || std::isnan(expected) ? value : NAN, expected);
  };
  for_each_point(p.matrix().sizes, share / 8, result, [&](const Sizes& index) {
    const Index i = index[0], j = index[1];
    if (p.how == Pruning::kUnpack)
      return expect(at(kDense, i, j), packed_element(at, kValues, i, j));
    const std::uint32_t mask = at.word(kMask, i / 4, j / 4);
    if (p.how != Pruning::kGivenMask) expect(mask, best_mask(p, at, i / 4 * 4, j / 4 * 4));
    const double kept = (mask >> (i % 4 * 4 + j % 4) & 1) != 0 ? at(kInput, i, j) : 0;
    if (p.has(kDense)) expect(at(kDense, i, j), kept);
    if (p.has(kValues)) expect(packed_element(at, kValues, i, j), kept);
    if (p.has(kValuesT)) expect(packed_element(at, kValuesT, j, i), kept);
  });
}

void compare_to(const SparseLinearProblem& p, const Buffers& data, double share,
                Comparison& result) {
  using enum SparseLinearProblem::Slot;
  const Values at(p, data);
  for_each_point(p[kOutput].sizes, share, result, [&](const Sizes& index) {
    double sum = at(kBias, index[1]);
    for (Index k = 0; k < p.k(); ++k)
      sum += at(kInput, index[0], k) * packed_element(at, kValues, index[1], k);
    result.output.add(at(kOutput, index[0], index[1]), sum);
  });
}

}  // namespace tw::reference
