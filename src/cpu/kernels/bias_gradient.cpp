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

// Of at least a vector of consecutive elements. The last vector overlaps the one before.
template <DType T>
float sum_run(const std::byte* first, Index count) {
  const Index whole = (count - 1) / kLanes;
  const Vec last = load_elements<T>(first + (count - kLanes) * size_of(T));
  const Index repeated = (whole + 1) * kLanes - count;
  return sum_lanes(sum_vectors<T>(first, whole, kLanes * size_of(T)) + lanes_after(last, repeated));
}

// Of a matrix of pixels × filters: runs of pixels, or else whole vectors of filters.
void add_columns(const Source& matrix, Index pixels, Index filters, bool planar, float* totals) {
  with_dtype(matrix.dtype, [&](auto dtype) {
    for (Index f = 0; f < filters; f += planar ? 1 : kLanes) {
      if (planar) {
        totals[f] += sum_run<dtype>(matrix.at(0, f), pixels);
      } else {
        store(totals + f,
              load(totals + f) + sum_vectors<dtype>(matrix.at(0, f), pixels, matrix.row_stride));
      }
    }
  });
}

// Reads the box where it lies, if each image is such a matrix, and otherwise a copy that is. The
// number of filters depends on the threads, so it may choose only between sums of the same order.
void add_box(const ConvTask& task, const Correlation& box, bool planar, BiasBuffers& buffers) {
  const Loop &images = box.axes[0].outputs, &width = box.axes[3].outputs, &filters = box.filters;
  const Loop& lanes = planar ? width : filters;
  const Index pixels = box.pixels();
  if (images.size * width.size == pixels && lanes.step.output == size_of(box.dtype) &&
      (planar ? lanes.size >= kLanes : images.size == 1 && lanes.size % kLanes == 0)) {
    for (Index i = 0; i < images.size; ++i) {
      add_columns({task.output + box.origin.output + i * images.step.output, box.dtype,
                   width.step.output, filters.step.output},
                  width.size, filters.size, planar, buffers.totals);
    }
    return;
  }
  const Index step = round_up(planar ? pixels : filters.size, kLanes);
  clear(buffers.outputs, step * (planar ? filters.size : pixels));
  Box copy(task, &Offsets::output, box.origin, {lanes, 1});
  (planar ? copy.by_pixels(box, width.size, 2).by(filters, step) : copy.by_pixels(box, step))
      .load(buffers.outputs);
  const Source matrix{reinterpret_cast<std::byte*>(buffers.outputs), DType::kF32, 4 * step, 4};
  add_columns(planar ? matrix.transposed() : matrix, planar ? step : pixels, filters.size, planar,
              buffers.totals);
}

}  // namespace

void bias_gradient(const ConvTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BiasBuffers>(scratch);
  const Loop& filters = task.nest.filters;
  const bool planar = task.lanes == Lanes::kPixels;
  clear(buffers.totals, round_up(filters.size, kLanes));
  for (Index index = task.first_box; index < task.end_box; ++index) {
    const Correlation box = task.cut.box(task.nest, index);
    if (box.pixels() > 0) add_box(task, box, planar, buffers);
  }
  Box(task, &Offsets::weight, task.nest.origin, {filters, 1}).store(buffers.totals);
}

}  // namespace tw::cpu::TW_ISA
