#include "cpu/kernels/box.h"

namespace tw::cpu::TW_ISA {
namespace {

bool continues(const Extent& inner, const Extent& outer, Role role) {
  const Index size = inner.loop.size;
  const Offsets &small = inner.loop.step, &large = outer.loop.step;
  return outer.word_step == inner.word_step * size && large.*role == small.*role * size &&
         large.bias == small.bias * size && large.addend == small.addend * size;
}

}  // namespace

Box::Box(const ConvTask& task, Role role, const Offsets& origin, const Extent& columns)
    : task_(task), role_(role), origin_(origin), columns_(columns) {}

Box::Box(const ConvTask& task, Role role, const Offsets& origin, const Loop& columns, Index first,
         Index count)
    : Box(task, role, origin, {columns, 1}) {
  columns_.loop.narrow(origin_, first, count);
}

Box& Box::by(const Loop& loop, Index word_step) {
  if (loop.size == 1) return *this;
  Extent extent{loop, word_step};
  if (word_step < 0) {
    origin_.advance(loop.step, loop.size - 1);
    first_word_ += word_step * (loop.size - 1);
    extent = {{loop.size}, -word_step};
    extent.loop.step.advance(loop.step, -1);
  }
  if (count_ > 0 && continues(outer_[count_ - 1], extent, role_)) {
    outer_[count_ - 1].loop.size *= loop.size;
  } else {
    outer_[count_++] = extent;
  }
  return *this;
}

Box& Box::by_outputs(const Correlation& nest, const Index* word_steps, int axis) {
  for (; axis >= 0; --axis) by(nest.axes[axis].outputs, word_steps[axis]);
  return *this;
}

Box& Box::by_pixels(const Correlation& nest, Index pixel_words, int axis) {
  for (; axis >= 0; pixel_words *= nest.axes[axis--].outputs.size)
    by(nest.axes[axis].outputs, pixel_words);
  return *this;
}

// Calls body(offsets, word, rows). The rows are the loop that is contiguous in the tensor, if it is
// long enough to transpose; otherwise the first if that is long, or else the longest.
template <class Body>
void Box::for_each_matrix(const Body& body) const {
  int rows = -1;
  for (int i = 0; i < count_; ++i) {
    const Loop& loop = outer_[i].loop;
    if (loop.size == 0) return;
    if (loop.step.bias != 0 && columns_.loop.step.bias != 0) continue;  // A bias has one axis.
    const bool contiguous = loop.step.*role_ == size_of(task_.nest.dtype) && loop.size >= kLanes;
    if (rows < 0 || outer_[rows].loop.size < min(loop.size, kLanes) || contiguous) rows = i;
  }
  const Extent row = rows >= 0 ? outer_[rows] : Extent{{}, 0};
  Index indices[kSlidingAxes + 2] = {}, word = first_word_;
  for (Offsets at = origin_;;) {
    body(at, word, row);
    int i = 0;
    for (; i < count_; ++i) {
      if (i == rows) continue;
      const bool wraps = ++indices[i] == outer_[i].loop.size;
      const Index steps = wraps ? 1 - indices[i] : 1;
      at.advance(outer_[i].loop.step, steps);
      word += outer_[i].word_step * steps;
      if (!wraps) break;
      indices[i] = 0;
    }
    if (i == count_) return;
  }
}

Source Box::source(const Offsets& at, const Loop& rows) const {
  const std::byte* data = role_ == &Offsets::input    ? task_.input
                          : role_ == &Offsets::weight ? task_.weight
                                                      : task_.output;
  return {data + at.*role_, task_.nest.dtype, rows.step.*role_, columns_.loop.step.*role_};
}

template <class Format>
void Box::load(float* words) const {
  for_each_matrix([&](const Offsets& at, Index word, const Extent& rows) {
    pack<Format>(source(at, rows.loop), rows.loop.size, columns_.loop.size,
                 {words + word, rows.word_step, columns_.word_step});
  });
}

void Box::store(const float* sums) const {
  for_each_matrix([&](const Offsets& at, Index word, const Extent& rows) {
    unpack(sums + word, rows.word_step, rows.loop.size, columns_.loop.size,
           result_at(task_, role_, at, rows.loop.step, columns_.loop.step));
  });
}

void Box::queue(PrefetchQueue& queue) const {
  for_each_matrix([&](const Offsets& at, Index /*word*/, const Extent& rows) {
    queue.add(source(at, rows.loop), rows.loop.size, columns_.loop.size);
  });
}

template void Box::load<Floats>(float*) const;
#ifdef TW_BF16_DOT
template void Box::load<Bf16Pairs>(float*) const;
#endif

Result result_at(const ConvTask& task, Role role, const Offsets& at, const Offsets& row,
                 const Offsets& column) {
  const DType dtype = task.nest.dtype;
  std::byte* data = role == &Offsets::weight ? task.weight : task.output;
  Result result{.output = {data + at.*role, task.result_dtype, row.*role, column.*role},
                .activation = task.nest.activation};
  if (task.bias) result.bias = {task.bias + at.bias, dtype, row.bias, column.bias};
  if (task.addend) result.addend = {task.addend + at.addend, dtype, row.addend, column.addend};
  return result;
}

TermOrder::TermOrder(const Correlation& nest, Index channels, const Index (&taps)[kSlidingAxes],
                     Index unit, bool by_taps)
    : channels_inside_(by_taps) {
  for (const SlidingAxis& axis : nest.axes) {
    channels_inside_ |= magnitude(axis.taps.step.weight) > magnitude(nest.channels.step.weight);
  }
  Index size = channels_inside_ ? unit * channels : unit;
  for (int a = kSlidingAxes - 1; a >= 0; --a) {
    const bool reversed = nest.axes[a].taps.step.weight < 0;
    tap_steps[a] = reversed ? -size : size;
    if (reversed) first += (taps[a] - 1) * size;
    size *= taps[a];
  }
  channel_step = channels_inside_ ? unit : size;
}

TermOrder::TermOrder(const Correlation& nest, Index unit, bool by_taps)
    : TermOrder(nest, nest.channels.size,
                {1, nest.axes[1].taps.size, nest.axes[2].taps.size, nest.axes[3].taps.size}, unit,
                by_taps) {}

Box& TermOrder::add_terms(Box& box, const Correlation& nest) const {
  if (channels_inside_) box.by(nest.channels, channel_step);
  for (int a = kSlidingAxes - 1; a > 0; --a) box.by(nest.axes[a].taps, tap_steps[a]);
  return channels_inside_ ? box : box.by(nest.channels, channel_step);
}

}  // namespace tw::cpu::TW_ISA
