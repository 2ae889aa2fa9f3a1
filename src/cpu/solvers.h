// The CPU's solvers. Each takes a valid problem of types that it serves.
#pragma once

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

#include "core/offer.h"
#include "core/problem.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace tw::cpu {

// The solvers' costs are in cycles, and are fitted to timings: see docs/architecture.md.

// For each element moved, by how the copy goes.
constexpr double kStraightCopy = 0.25, kTransposingCopy = 0.4, kScalarCopy = 1.1;
constexpr double kWriteFactor = 1.4;  // For a copy into a tensor, whose lines are fetched first.

struct Device {
  const Kernels* kernels;
  Threads threads;

  // The estimates' machine: 3 GHz, with two vector multiply-adds a cycle.
  static double seconds(double cycles) { return cycles / 3e9; }
  double multiply_cycles(double multiply_adds) const {
    return multiply_adds / static_cast<double>(2 * kernels->lanes);
  }
  // For one term of each sum of a rows × columns result. A tile of fewer than eight vectors waits
  // on the multiply's latency.
  double tile_cycles(Index rows, Index columns) const {
    const Index vectors = ceil_div(columns, kernels->lanes);
    const Index tiles = ceil_div(rows, kTileRows) * ceil_div(columns, kernels->tile_columns);
    return std::max(volume(rows, vectors) / 2, volume(tiles, 4));
  }

  // Fills in a configuration whose work is `cycles` long. make_run(threads) returns its `run`.
  template <class MakeRun>
  Configuration configure(std::string_view name, DType precision, double cycles,
                          const MakeRun& make_run) const {
    const Threads used = threads.for_work(seconds(cycles));
    return {.name = std::string(name),
            .precision = tw::name(precision),
            .seconds = seconds(cycles),
            .threads = used.count(),
            .prepare = [used] { used.prepare(); },
            .run = make_run(used)};
  }
};

// Whether `tasks` equal tasks keep `threads` threads at least 90% busy.
inline bool fills(Index tasks, Index threads) { return 10 * tasks >= 9 * round_up(tasks, threads); }

struct Blocks {
  Index rows, columns;
};

// The largest blocks of a product's result that keep every thread busy.
Blocks cut_product(Blocks whole, Index matrices, Blocks unit, Index threads);

// The highest of the magnitude_bits() that several threads find.
class SharedPeak {
 public:
  void raise(std::uint32_t bits) {
    std::uint32_t seen = bits_;
    while (seen < bits && !bits_.compare_exchange_weak(seen, bits)) {
    }
  }
  void write(std::byte* amax) const {
    if (amax) write_unaligned(amax, bits_.load());
  }

 private:
  std::atomic<std::uint32_t> bits_ = 0;
};

#define TW_SOLVER(function, P, ...) Offer function(const P&, const Device&, const Allowance&);
#include "cpu/solvers.inc"
#undef TW_SOLVER

// What tiled_matmul and few_rows_matmul offer for a scaled product.
Offer scaled_matmul(const MatmulProblem& matmul, const Device& device, bool few_rows);
// What direct_conv offers for small filters on narrow groups.
Offer banded_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance);
// What fused_attention offers for the backward pass.
Offer attention_backward(const AttentionProblem& p, const Device& device,
                         const Allowance& allowance);

}  // namespace tw::cpu
