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

// Of `count` vectors that are `step` words apart. Four sums hide the addition's latency.
Vec sum_vectors(const float* words, Index count, Index step) {
  Vec sums[4] = {};
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    unroll<4>([&](auto j) TW_INLINE_LAMBDA { sums[j] += load(words + (i + j) * step); });
  }
  for (; i < count; ++i) sums[0] += load(words + i * step);
  return sums[0] + sums[1] + (sums[2] + sums[3]);
}

}  // namespace

void bias_gradient(const ConvTask& task, std::byte* scratch) {
  auto& [outputs, totals] = buffers_in<BiasBuffers>(scratch);
  const Loop& filters = task.nest.filters;
  const bool planar = task.lanes == Lanes::kPixels;
  const Index row_words = round_up(filters.size, kLanes);
  clear(totals, row_words);
  for (Index index = task.first_box; index < task.end_box; ++index) {
    const Correlation box = task.cut.box(task.nest, index);
    const Index pixels = box.pixels(), plane_words = round_up(pixels, kLanes);
    if (pixels == 0) continue;
    if (planar) {
      for (Index f = 1; f <= filters.size; ++f) store(outputs + f * plane_words - kLanes, Vec{});
      Box(task, &Offsets::output, box.origin, {box.axes[3].outputs, 1})
          .by_pixels(box, box.axes[3].outputs.size, 2)
          .by(filters, plane_words)
          .load(outputs);
      for (Index f = 0; f < filters.size; ++f) {
        totals[f] +=
            sum_lanes(sum_vectors(outputs + f * plane_words, plane_words / kLanes, kLanes));
      }
    } else {
      if (row_words != filters.size) clear(outputs, pixels * row_words);
      Box(task, &Offsets::output, box.origin, {filters, 1}).by_pixels(box, row_words).load(outputs);
      for (Index f = 0; f < filters.size; f += kLanes) {
        store(totals + f, load(totals + f) + sum_vectors(outputs + f, pixels, row_words));
      }
    }
  }
  Box(task, &Offsets::weight, task.nest.origin, {filters, 1}).store(totals);
}

}  // namespace tw::cpu::TW_ISA
