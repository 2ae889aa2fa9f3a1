// Sums the output's gradient over its pixels.
#include "cpu/direct_layout.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/patch.h"

namespace tw::cpu::TW_ISA {
namespace {

struct BiasBuffers {
  alignas(kLineBytes) float outputs[kDirectWords];
  alignas(kLineBytes) float totals[kDirectWords];
};

// Of `count` vectors that are `stride` bytes apart. Four sums hide the addition's latency.
template <DType T>
Vec sum_vectors(const std::byte* first, Index count, Index stride) {
  Vec sums[4] = {};
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    unroll<4>([&](auto j)
                  TW_INLINE_LAMBDA { sums[j] += load_elements<T>(first + (i + j) * stride); });
  }
  for (; i < count; ++i) sums[0] += load_elements<T>(first + i * stride);
  return sums[0] + sums[1] + (sums[2] + sums[3]);
}

// Of a matrix of pixels × filters, in which one or the other are whole contiguous vectors.
void add_columns(const Source& matrix, Index pixels, Index filters, bool planar, float* totals) {
  with_dtype(matrix.dtype, [&](auto dtype) {
    for (Index f = 0; f < filters; f += planar ? 1 : kLanes) {
      if (planar) {
        totals[f] += sum_lanes(
            sum_vectors<dtype>(matrix.at(0, f), ceil_div(pixels, kLanes), kLanes * size_of(dtype)));
      } else {
        store(totals + f,
              load(totals + f) + sum_vectors<dtype>(matrix.at(0, f), pixels, matrix.row_stride));
      }
    }
  });
}

// The box where it lies, if it is such a matrix, and otherwise a copy that is.
Source as_matrix(const ConvTask& task, const Correlation& box, bool planar, float* buffer) {
  const Loop &width = box.axes[3].outputs, &filters = box.filters,
             &lanes = planar ? width : filters;
  const Index pixels = box.pixels();
  if (width.size == pixels && lanes.size % kLanes == 0 && lanes.step.output == size_of(box.dtype)) {
    return {task.output + box.origin.output, box.dtype, width.step.output, filters.step.output};
  }
  const Index step = round_up(planar ? pixels : filters.size, kLanes);
  clear(buffer, step * (planar ? filters.size : pixels));
  Box copy(task, &Offsets::output, box.origin, {lanes, 1});
  (planar ? copy.by_pixels(box, width.size, 2).by(filters, step) : copy.by_pixels(box, step))
      .load(buffer);
  const Source matrix{reinterpret_cast<std::byte*>(buffer), DType::kF32, 4 * step, 4};
  return planar ? matrix.transposed() : matrix;
}

}  // namespace

void bias_gradient(const ConvTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BiasBuffers>(scratch);
  const Loop& filters = task.nest.filters;
  const bool planar = task.lanes == Lanes::kPixels;
  clear(buffers.totals, round_up(filters.size, kLanes));
  for (Index index = task.first_box; index < task.end_box; ++index) {
    const Correlation box = task.cut.box(task.nest, index);
    if (box.pixels() == 0) continue;
    add_columns(as_matrix(task, box, planar, buffers.outputs), box.pixels(), filters.size, planar,
                buffers.totals);
  }
  Box(task, &Offsets::weight, task.nest.origin, {filters, 1}).store(buffers.totals);
}

}  // namespace tw::cpu::TW_ISA
