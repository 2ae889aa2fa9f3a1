// Matmul, SwiGLU and 1×1 convolution: the choice of kernel and orientation, and the cut into tasks.
#include <utility>

#include "core/product.h"
#include "core/text.h"
#include "cpu/conv_plan.h"

namespace tw::cpu {
namespace {

constexpr double kTaskCycles = 400;
constexpr double kPackedTaskCycles = 290, kPackedTileCycles = 26;
constexpr double kPackingFactor = 1.4;  // A panel's rows are short, and far apart in the matrix.
constexpr double kScatteredCopy = 4.5;  // With no contiguous axis, only part of each line is used.

// For a copy that should run along `along`, of a tensor whose strides `stride` picks.
double copy_cycles(const ProductAxis& along, const ProductAxis& other, Index ProductAxis::* stride,
                   Index lanes) {
  double each = along.*stride > 1 && other.*stride > 1 ? kScatteredCopy : kScalarCopy;
  if (other.*stride == 1 && min(along.size, other.size) >= lanes)
    each = kPackingFactor * kTransposingCopy;
  if (along.*stride == 1 && along.size >= lanes) each = kPackingFactor * kStraightCopy;
  return volume(along.size, other.size) * each;
}

GatedResult gated_result(const Product& p, const Buffers& buffers) {
  const Index bytes = size_of(p.dtype);
  const auto matrix = [&](int slot) {
    return Destination{buffer_at(buffers, slot, 0), p.dtype, p.m.output * bytes,
                       p.n.output * bytes};
  };
  const auto bias = [&](const StridedSlot& of) {
    return Destination{buffer_at(buffers, of.slot, 0), p.dtype, 0, of.stride * bytes};
  };
  const ProductGate& gate = p.gate;
  return {gate.step,
          matrix(p.output_slot),
          {bias(gate.biases[0]), bias(gate.biases[1])},
          {matrix(gate.pre_slots[0]), matrix(gate.pre_slots[1])},
          {matrix(gate.gradient_slots[0]), matrix(gate.gradient_slots[1])}};
}

// The kernels for few rows leave their sums in the half of the scratch that they do not use.
void run_then_gate(Kernel<MatmulTask> kernel, const Kernels& kernels, MatmulTask task,
                   std::byte* scratch) {
  GateTask gate{{}, kBlockColumns, task.rows, task.columns, *task.gated};
  for (int i = 0; i < (gate.result.step == GateStep::kApply ? 2 : 1); ++i) {
    std::byte* sums = scratch + kScratchBytes / 2 + i * kMaxStreamRows * kBlockColumns * 4;
    task.result = {{sums, DType::kF32, 4 * kBlockColumns, 4}};
    kernel(task, scratch);
    gate.sums[i] = reinterpret_cast<const float*>(sums);
    task.b = task.second_b;
  }
  kernels.gate(gate, scratch);
}

void run_product(const Product& p, Kernel<MatmulTask> kernel, const Kernels& kernels, Blocks blocks,
                 const Threads& threads, const Buffers& buffers) {
  const Index down = ceil_div(p.m.size, blocks.rows);
  const Index across = max(ceil_div(p.n.size, blocks.columns), p.has_row_sums() ? 1 : 0);
  const Index bytes = size_of(p.dtype);
  threads.parallel_for(p.count() * down * across, [&](Index index, std::byte* scratch) {
    ProductAxis offset = p.origin;
    const auto advance = [&](const ProductAxis& axis, Index steps) {
      offset = {1,
                offset.a + steps * axis.a,
                offset.b + steps * axis.b,
                offset.bias + steps * axis.bias,
                offset.output + steps * axis.output,
                offset.addend + steps * axis.addend};
    };
    const Index column = take_digit(index, across) * blocks.columns;
    const Index row = take_digit(index, down) * blocks.rows;
    advance(p.m, row);
    advance(p.n, column);
    for (const ProductAxis& axis : p.batch) advance(axis, take_digit(index, axis.size));

    const auto matrix = [&](int slot, Index ProductAxis::* stride, const ProductAxis& rows,
                            const ProductAxis& columns) {
      return Destination{buffer_at(buffers, slot, offset.*stride * bytes), p.dtype,
                         rows.*stride * bytes, columns.*stride * bytes};
    };
    MatmulTask task{
        .rows = min(blocks.rows, p.m.size - row),
        .columns = min(blocks.columns, p.n.size - column),
        .depth = p.k.size,
        .a = matrix(p.a_slot, &ProductAxis::a, p.m, p.k).source(),
        .b = matrix(p.b_slot, &ProductAxis::b, p.k, p.n).source(),
        .result = {matrix(p.output_slot, &ProductAxis::output, p.m, p.n),
                   matrix(p.bias_slot, &ProductAxis::bias, p.m, p.n).source(),
                   matrix(p.addend_slot, &ProductAxis::addend, p.m, p.n).source(), p.activation}};
    if (p.has_row_sums() && column == 0) {
      const Index stride = p.row_sums.stride * bytes;
      task.row_sums = {buffer_at(buffers, p.row_sums.slot, row * stride), p.dtype, stride, 0};
    }
    if (!p.has_gate()) return kernel(task, scratch);
    const GatedResult gated = gated_result(p, buffers).from(row, column);
    task.gated = &gated;
    task.second_b = matrix(p.gate.second_b_slot, &ProductAxis::b, p.k, p.n).source();
    kernel == kernels.matmul ? kernel(task, scratch)
                             : run_then_gate(kernel, kernels, task, scratch);
  });
}

// One orientation of a product, and the configurations that it allows.
class Oriented {
 public:
  Oriented(Product product, std::string_view suffix, const Device& device)
      : p_(std::move(product)), suffix_(suffix), device_(device), kernels_(*device.kernels) {}

  void add_tiled(Offer& offer) const {
    const Index down = ceil_div(p_.m.size, kBlockRows), across = ceil_div(p_.n.size, kBlockColumns);
    const double tiles =
        volume(ceil_div(p_.m.size, kTileRows), ceil_div(p_.n.size, kernels_.tile_columns),
               ceil_div(p_.k.size, kMaxDepthBlock));
    const double copies = volume(across) * copy(p_.k, p_.m, &ProductAxis::a) +
                          volume(down) * copy(p_.n, p_.k, &ProductAxis::b) +
                          copy(p_.n, p_.m, &ProductAxis::output);
    add(offer, "packed", kernels_.matmul, kernels_.precision(p_.dtype), kTileRows,
        tile_cycles(p_.m.size, p_.n.size) + tiles * kPackedTileCycles + copies + kPackedTaskCycles);
  }

  void add_few_rows(Offer& offer) const {
    const Index m = p_.m.size, n = p_.n.size, k = p_.k.size;
    const double across = volume(ceil_div(n, kBlockColumns));
    // Reading b overlaps the multiplies.
    const auto streaming = [&](double cycles) { return std::max(cycles, volume(n, k) * 0.25); };
    const double by_rows = across * copy(p_.k, p_.m, &ProductAxis::a) +
                           copy(p_.n, p_.m, &ProductAxis::output) +
                           streaming(device_.multiply_cycles(volume(m, n, k)) * 1.3);
    if (p_.k.b == 1 && m <= kMaxDotRows) {
      const double tails = 1.4 * volume(m, n, kernels_.lanes + 2 * (k % kernels_.lanes));
      add(offer, "dot_columns", kernels_.dot_columns, DType::kF32, m, by_rows + tails);
    }
    if (p_.k.b == 1 && m <= kMaxStreamRows) {
      add(offer, "stream_columns", kernels_.stream_columns, kernels_.precision(p_.dtype), m,
          across * copy(p_.m, p_.k, &ProductAxis::a) + copy(p_.m, p_.n, &ProductAxis::output) +
              streaming(tile_cycles(n, m) + volume(n, k) * 0.19) + volume(n) * 11);
    }
    if (p_.n.b == 1 && m <= kTileRows) {
      const double tail = n % kernels_.tile_columns == 0 ? 0 : volume(k, kernels_.tile_columns);
      add(offer, "stream_rows", kernels_.stream_rows, DType::kF32, m, by_rows + tail);
    }
  }

 private:
  double copy(const ProductAxis& along, const ProductAxis& other,
              Index ProductAxis::* stride) const {
    return copy_cycles(along, other, stride, kernels_.lanes);
  }

  double tile_cycles(Index rows, Index columns) const {
    return device_.tile_cycles(rows, columns) * volume(p_.k.size);
  }

  void add(Offer& offer, std::string_view name, Kernel<MatmulTask> kernel, DType precision,
           Index row_unit, double cycles) const {
    const Index weights = p_.gate.step == GateStep::kApply ? 2 : 1;
    offer.configurations.push_back(device_.configure(
        concat(name, suffix_), precision, volume(p_.count(), weights) * (cycles + kTaskCycles),
        [&](const Threads& threads) {
          Blocks blocks =
              cut_product({p_.m.size, weights * p_.n.size}, p_.count(),
                          {max(row_unit, 1), weights * kernels_.tile_columns}, threads.count());
          blocks.columns = ceil_div(blocks.columns, weights);
          return [p = p_, kernel, all = &kernels_, blocks, threads](const Buffers& buffers,
                                                                    const Queue& /*queue*/) {
            run_product(p, kernel, *all, blocks, threads, buffers);
          };
        }));
  }

  Product p_;
  std::string_view suffix_;
  const Device& device_;
  const Kernels& kernels_;
};

Offer offer_both_ways(const Product& product, const Device& device, bool tiled, bool few_rows) {
  Offer offer;
  const auto add = [&](const Oriented& way) {
    if (tiled) way.add_tiled(offer);
    if (few_rows && !product.has_row_sums()) way.add_few_rows(offer);
  };
  add({product, "", device});
  if (!product.has_gate() && !product.has_row_sums())
    add({product.transposed(), "_transposed", device});
  return offer;
}

}  // namespace

// Cutting the longer side repacks the least.
Blocks cut_product(Blocks whole, Index matrices, Blocks unit, Index threads) {
  Blocks blocks{even_block(whole.rows, kBlockRows, unit.rows),
                even_block(whole.columns, kBlockColumns, unit.columns)};
  for (;;) {
    const Index tasks =
        matrices * ceil_div(whole.rows, blocks.rows) * ceil_div(whole.columns, blocks.columns);
    const bool can_cut_rows = blocks.rows > 4 * unit.rows,
               can_cut_columns = blocks.columns > unit.columns;
    if (fills(tasks, threads) || !(can_cut_rows || can_cut_columns)) break;
    if (can_cut_rows && (blocks.rows > blocks.columns || !can_cut_columns)) {
      blocks.rows = even_block(whole.rows, blocks.rows - 1, unit.rows);
    } else {
      blocks.columns = even_block(whole.columns, blocks.columns - 1, unit.columns);
    }
  }
  return blocks;
}

Offer tiled_matmul(const MatmulProblem& matmul, const Device& device,
                   const Allowance& /*allowance*/) {
  if (matmul.is_scaled()) return scaled_matmul(matmul, device, /*few_rows=*/false);
  return offer_both_ways(Product::of(matmul), device, /*tiled=*/true, /*few_rows=*/false);
}

Offer few_rows_matmul(const MatmulProblem& matmul, const Device& device,
                      const Allowance& /*allowance*/) {
  if (matmul.is_scaled()) return scaled_matmul(matmul, device, /*few_rows=*/true);
  Offer offer = offer_both_ways(Product::of(matmul), device, /*tiled=*/false, /*few_rows=*/true);
  if (!offer.configurations.empty()) return offer;
  return Offer::refuse(concat("needs m or n of at most ", kMaxStreamRows,
                              " with the larger matrix contiguous along k, or of at most ",
                              kTileRows, " with it contiguous across k"));
}

Offer fused_swiglu(const SwigluProblem& swiglu, const Device& device,
                   const Allowance& /*allowance*/) {
  std::vector<std::vector<Configuration>> steps;
  for (const Product& product : swiglu.products()) {
    steps.push_back(
        offer_both_ways(product, device, /*tiled=*/true, /*few_rows=*/true).configurations);
  }
  return led_by(0, steps);
}

Offer gemm_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance) {
  Lowering lowering(conv);
  if (auto reason = why_not_a_product(lowering); !reason.empty()) return Offer::refuse(reason);
  if (lowering.sums_weights) {
    // The sum runs over pixels that need not be evenly spaced, so it takes the kernel with tables.
    const auto configure = [&](std::string_view name) {
      return configure_conv(
          name, DType::kF32, lowering, device, allowance,
          [&](const Correlation& nest) { return implicit_gemm_method(nest, true, device); });
    };
    Offer offer{{configure("boxes")}};
    lowering.parts[0] = flattened(lowering.parts[0]);
    offer.configurations.push_back(configure("runs"));
    return offer;
  }
  const auto offer_part = [&](const Correlation& nest) {
    return offer_both_ways(Product::of(nest, lowering.slots), device, /*tiled=*/true,
                           /*few_rows=*/true);
  };
  if (lowering.parts.size() == 1) return offer_part(lowering.parts[0]);
  std::vector<Configuration> steps;
  steps.reserve(lowering.parts.size());
  for (const Correlation& nest : lowering.parts) {
    steps.push_back(std::ranges::min(offer_part(nest).configurations, {}, &Configuration::seconds));
  }
  return {{chained("phases", std::move(steps))}};
}

}  // namespace tw::cpu
