#include "cpu/split_sum.h"

#include <algorithm>
#include <cstdlib>

#include "core/lowering.h"

namespace tw::cpu {

SplitSum::SplitSum(const Correlation& nest) : part_nest_(nest), origin_(nest.origin), loops_(1) {
  std::vector<Loop*> loops = {&part_nest_.groups, &part_nest_.filters, &part_nest_.channels};
  for (SlidingAxis& axis : part_nest_.axes) loops.push_back(&axis.taps);
  std::ranges::sort(loops, {}, [](const Loop* loop) { return std::abs(loop->step.weight); });
  part_nest_.origin.weight = 0;
  for (Loop* loop : loops) {
    if (loop->size == 1) continue;
    const Loop result{loop->size, {.weight = loop->step.weight, .addend = loop->step.addend}};
    if (!tw::merge(loops_.back(), result)) loops_.push_back(result);
    loop->step.weight = part_bytes();
    elements_ *= loop->size;
  }
}

void SplitSum::merge(Index task, Index splits, const std::byte* parts, std::byte* weight,
                     const std::byte* addend) const {
  const Index first = task * kTaskElements, count = min(kTaskElements, elements_ - first);
  float sums[kTaskElements] = {};
  for (Index split = 0; split < splits; ++split) {
    const std::byte* part = parts + split * part_bytes() + 4 * first;
    for (Index i = 0; i < count; ++i) sums[i] += read_unaligned<float>(part + 4 * i);
  }
  const DType dtype = part_nest_.dtype;
  for (Index i = 0; i < count;) {
    Offsets at = origin_;
    Index rest = first + i;
    const Index end = min(i + loops_[0].size - rest % loops_[0].size, count);
    for (const Loop& loop : loops_) at.advance(loop.step, take_digit(rest, loop.size));
    for (; i < end; ++i, at.advance(loops_[0].step, 1)) {
      write_element(dtype, weight + at.weight,
                    addend ? sums[i] + read_element(dtype, addend + at.addend) : sums[i]);
    }
  }
}

}  // namespace tw::cpu
