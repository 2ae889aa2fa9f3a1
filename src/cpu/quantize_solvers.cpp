// Quantisation and its inverse, tile by tile.
#include <mutex>

#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

constexpr double kMeasureCycles = 0.5, kCastCycles = 1.2;  // For each element.

void raise(std::byte* peak, std::uint32_t bits) {
  write_unaligned(peak, std::max(read_unaligned<std::uint32_t>(peak), bits));
}

// Calls visit(address) for each of the result's block scales.
template <class Visit>
void for_each_scale(const Quantizer& q, const Visit& visit) {
  const ScaledMatrix& x = q.result;
  for (Index i = 0; x.scales.data && i < max(ceil_div(q.rows, x.block_rows), 1); ++i) {
    for (Index j = 0; j < max(ceil_div(q.columns, x.block_columns), 1); ++j) {
      visit(x.scales.at(i, j));
    }
  }
}

// Calls body(task, scratch) for each tile of each result, with the input's tile still in cache for
// the second.
template <class Body>
void for_each_tile(std::span<const Quantizer> results, const Threads& threads, const Body& body) {
  const Interval rows{0, results[0].rows}, columns{0, results[0].columns};
  const Index across = ceil_div(columns.end, kQuantizeTile);
  threads.parallel_for(ceil_div(rows.end, kQuantizeTile) * across, [&](Index tile,
                                                                       std::byte* scratch) {
    const Interval down = rows.block(tile / across, kQuantizeTile);
    const Interval along = columns.block(tile % across, kQuantizeTile);
    for (const Quantizer& q : results) {
      body(q.is_transpose ? QuantizeTask{q, along, down} : QuantizeTask{q, down, along}, scratch);
    }
  });
}

const TilePeaks& peaks_in(const std::byte* scratch) {
  return *reinterpret_cast<const TilePeaks*>(scratch);
}

void raise_blocks(const QuantizeTask& task, const TilePeaks& peaks) {
  const auto& [q, rows, columns] = task;
  for (Index i = 0; i * q.cell_rows < rows.size(); ++i) {
    for (Index j = 0; j * q.cell_columns < columns.size(); ++j) {
      raise(q.result.scales.at((rows.begin + i * q.cell_rows) / q.result.block_rows,
                               (columns.begin + j * q.cell_columns) / q.result.block_columns),
            peaks.of_cells[i][j]);
    }
  }
}

void find_wide_scales(std::span<const Quantizer> results, const Kernels& kernels,
                      const Threads& threads) {
  const auto clear = [](std::byte* peak) { write_unaligned(peak, 0.0F); };
  for (const Quantizer& q : results) {
    if (q.measures_blocks()) for_each_scale(q, clear);
    if (q.measures_tensor()) clear(q.result.tensor_scale);
  }
  std::mutex mutex;
  for_each_tile(results, threads, [&](const QuantizeTask& task, std::byte* scratch) {
    const Quantizer& q = task.quantizer;
    if (!q.owns_scales) return;
    kernels.measure(task, scratch);
    const std::lock_guard lock(mutex);
    if (q.measures_blocks()) raise_blocks(task, peaks_in(scratch));
    if (q.measures_tensor()) raise(q.result.tensor_scale, peaks_in(scratch).of_tile);
  });
  for (const Quantizer& q : results) {
    if (std::byte* at = q.result.tensor_scale; q.measures_tensor()) {
      write_unaligned(at, q.tensor_scale_for(read_unaligned<float>(at)));
    }
    if (!q.measures_blocks()) continue;
    for_each_scale(
        q, [&](std::byte* at) { write_unaligned(at, q.scale_code(read_unaligned<float>(at))); });
  }
}

}  // namespace

Offer quantize(const QuantizeProblem& p, const Device& device, const Allowance& /*allowance*/) {
  const bool measures = p.measures();
  const auto make_run = [&](const Threads& threads) {
    return [=, kernels = device.kernels](const Buffers& buffers, const Queue& /*queue*/) {
      const Quantizer both[] = {p.quantizer(0, buffers), p.quantizer(p.results() - 1, buffers)};
      const std::span results(both, p.results());
      if (measures) find_wide_scales(results, *kernels, threads);
      SharedPeak amax;
      for_each_tile(results, threads, [&](const QuantizeTask& task, std::byte* scratch) {
        kernels->quantize(task, scratch);
        if (task.quantizer.amax) amax.raise(peaks_in(scratch).of_tile);
      });
      amax.write(buffers[p.kAmax]);
    };
  };
  const double cycles = p.flops() * (kCastCycles + (measures ? kMeasureCycles : 0));
  return {{device.configure(measures ? "two_passes" : "one_pass", DType::kF32, cycles, make_run)}};
}

Offer dequantize(const DequantizeProblem& p, const Device& device, const Allowance& /*allowance*/) {
  const auto make_run = [&](const Threads& threads) {
    return [=, kernel = device.kernels->dequantize](const Buffers& buffers, const Queue&) {
      const Quantizer one[] = {p.quantizer(buffers)};
      for_each_tile(one, threads, kernel);
    };
  };
  return {{device.configure("one_pass", DType::kF32, p.flops() * kCastCycles, make_run)}};
}

}  // namespace tw::cpu
