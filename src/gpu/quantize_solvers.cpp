// The launches of quantisation and its inverse.
#include "gpu/grid.h"
#include "gpu/kernels/quantize_arguments.h"
#include "gpu/plans.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

QuantizedSide side_of(const Quantizer& q) {
  const ScaledMatrix& x = q.result;
  const Index down = max(ceil_div(q.rows, x.block_rows), 1);
  const Index across = max(ceil_div(q.columns, x.block_columns), 1);
  return {q,
          divisor(x.block_rows),
          divisor(x.block_columns),
          divisor(across),
          x.scales.data ? down * across : 0,
          rows_in_chunks(q.values, q.columns),
          rows_in_chunks(x.codes, stored_size(x.codes.dtype, q.columns))};
}

// quantizer(side, buffers) describes each side.
template <class Describe>
Configuration launch(const Device& device, QuantizeStep step, Index sides, Index tasks,
                     double bytes, const Describe& quantizer) {
  const Grid grid(device,
                  {.op = QuantizeProblem::kOp,
                   .kernel = "tw_quantize",
                   .tiles = sides * tasks,
                   .steps = 1,
                   .bytes = bytes,
                   .multiplier = Multiplier::kFma},
                  1);
  return configure("one_pass", grid, [=](const Buffers& buffers, const Queue&) {
    QuantizeArguments a;
    a.step = step;
    a.sides = divisor(sides);
    for (Index i = 0; i < sides; ++i) a.side[i] = side_of(quantizer(i, buffers));
    a.column_tiles = divisor(ceil_div(a.side[0].columns, kQuantizeTile));
    return a;
  });
}

Index tiles(const Tensor& matrix) {
  return ceil_div(matrix.sizes[0], kQuantizeTile) * ceil_div(matrix.sizes[1], kQuantizeTile);
}

}  // namespace

Configuration clear_amax(const Device& device, int slot) {
  return launch(device, QuantizeStep::kClear, 1, 1, 0,
                [slot](Index, const Buffers& buffers) { return Quantizer{.amax = buffers[slot]}; });
}

Offer quantize(const QuantizeProblem& p, const Device& device, const Allowance& /*allowance*/) {
  Index scales = 1;
  for (const Scaling* scaling : {&p.scaling, &p.transposed_scaling}) {
    if (p.quantizer(0, {}).measures_blocks() && scaling->scale) {
      scales = max(scales, scaling->scale->elements());
    }
  }
  std::vector<Configuration> steps;
  const auto add = [&](QuantizeStep step, Index tasks, Index element_bytes) {
    steps.push_back(
        launch(device, step, p.results(), tasks, volume(p.input.elements(), element_bytes),
               [p](Index side, const Buffers& buffers) { return p.quantizer(side, buffers); }));
  };
  if (p.amax || p.measures()) add(QuantizeStep::kClear, ceil_div(scales, kThreads), 0);
  if (p.measures()) {
    add(QuantizeStep::kMeasure, tiles(p.input), size_of(p.dtype()));
    add(QuantizeStep::kSettle, ceil_div(scales, kThreads), 0);
  }
  add(QuantizeStep::kCast, tiles(p.input), size_of(p.dtype()) + p.results());
  return {{chained(p.measures() ? "two_passes" : "one_pass", std::move(steps))}};
}

Offer dequantize(const DequantizeProblem& p, const Device& device, const Allowance& /*allowance*/) {
  return {{launch(device, QuantizeStep::kDequantize, 1, tiles(p.output),
                  volume(p.output.elements(), size_of(p.output.dtype) + 1),
                  [p](Index, const Buffers& buffers) { return p.quantizer(buffers); })}};
}

}  // namespace tw::gpu
