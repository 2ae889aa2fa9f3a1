// Pruning to 2:4, and the product with the result.
#include "core/text.h"
#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

constexpr double kPruningCycles = 6;  // For each element.
// For each kept weight and strip: its own loads, and its share of the sums' and of unpacking.
constexpr double kWeightCycles = 0.6, kSumsCycles = 2, kUnpackingCycles = 0.8;

Configuration sparse_product(const SparseLinearProblem& p, const Device& device, Index strip_kib) {
  const Kernels& kernels = *device.kernels;
  const Index strip_rows = kSparseVectors * kernels.lanes;
  const double kept = volume(p.n(), p.k()) / 2,
               slice_kept = volume(strip_kib << 10) / volume(8 * strip_rows);
  // A strip that may not fit in the L1 cache is left for a search to find.
  const double passes = (1 + kSumsCycles / slice_kept) * (strip_kib > 24 ? 1.1 : 1);
  const double cycles =
      passes * device.multiply_cycles(kept * volume(round_up(p.m(), kernels.lanes))) +
      kept * (volume(ceil_div(p.m(), strip_rows), kWeightCycles) +
              volume(ceil_div(p.m(), kSparseRows), kUnpackingCycles));
  return device.configure(
      concat("strips_of_", strip_kib, "k"), DType::kF32, cycles, [&](const Threads& threads) {
        const Index rows = even_block(p.m(), kSparseRows, strip_rows), down = ceil_div(p.m(), rows);
        const Index least_across =
            round_up(ceil_div(p.n(), kSparseColumns) * down, threads.count()) / max(down, 1);
        const Index columns = round_up(max(ceil_div(p.n(), max(least_across, 1)), 1), 16);
        return [=, kernel = kernels.sparse_linear](const Buffers& buffers, const Queue& /*queue*/) {
          const Result all{p.matrix(p.kOutput, buffers), p.matrix(p.kBias, buffers).source()};
          const Source input = p.matrix(p.kInput, buffers).source();
          const Packed weight = p.weight(buffers);
          threads.parallel_for(down * ceil_div(p.n(), columns), [&](Index index,
                                                                    std::byte* scratch) {
            const Index row = take_digit(index, down) * rows, column = index * columns;
            kernel({min(rows, p.m() - row), min(columns, p.n() - column), p.k(), strip_kib << 10,
                    input.from(row, 0), weight.from(column, 0), all.from(row, column)},
                   scratch);
          });
        };
      });
}

}  // namespace

Offer sparsify(const SparsifyProblem& p, const Device& device, const Allowance& /*allowance*/) {
  const auto make_run = [&](const Threads& threads) {
    return [p, threads, kernel = device.kernels->sparsify](const Buffers& buffers,
                                                           const Queue& /*queue*/) {
      const SparsifyCall call = p.call(buffers);
      const Index across = ceil_div(call.columns, kSparsifySide);
      threads.parallel_for(
          ceil_div(call.rows, kSparsifySide) * across, [&](Index index, std::byte* scratch) {
            kernel({call, index / across * kSparsifySide, index % across * kSparsifySide}, scratch);
          });
    };
  };
  return {{device.configure("squares", DType::kF32, p.flops() * kPruningCycles, make_run)}};
}

Offer sparse_linear(const SparseLinearProblem& p, const Device& device,
                    const Allowance& /*allowance*/) {
  return {{sparse_product(p, device, 16), sparse_product(p, device, 24),
           sparse_product(p, device, 32)}};
}

}  // namespace tw::cpu
