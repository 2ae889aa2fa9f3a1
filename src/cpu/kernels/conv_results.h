// Where the implicit product's sums go. Its rows are pixels or terms, which tables place, and its
// columns are filters.
//
// A task may have every stride phase, so that one patch serves them all. Those along the width then
// lie side by side in a panel, each with whole strips, and the others take turns from panel to
// panel.
#pragma once

#include "cpu/kernels/block_product.h"
#include "cpu/kernels/box.h"

namespace tw::cpu::TW_ISA {

class ConvResults {
 public:
  ConvResults(const ConvTask& task, Role role, const Correlation& nest, BlockBuffers& buffers)
      : task_(task),
        role_(role),
        nest_(nest),
        buffers_(buffers),
        turns_(nest.phases[0].size * nest.phases[1].size),
        panel_filters_(panel_filters(nest, kTileColumns)) {}

  Index panels() const { return turns_ * ceil_div(nest_.filters.size, panel_filters_); }
  Index panel_width(Index panel) const { return nest_.phases[2].size * own_filters(panel).size(); }

  template <class Body>
  void for_each_output(Index row, Index panel, SumsPart sums, const Body& body) const {
    const Loop& phases = nest_.phases[2];
    Offsets origin = nest_.origin;
    const Index columns = filters(panel, origin, 0, kPanelColumns).size;
    for_each_even_run(row, sums.rows, origin, [&](Index first, const Loop& rows, Offsets at) {
      const auto give = [&](SumsPart part, const Offsets& step) {
        body(part, result_at(task_, role_, at, step, nest_.filters.step));
      };
      const Index word = sums.word + first * sums.step;
      // Phases that fill the gaps between pixels are more rows, so channels first is written whole.
      if (phases.size > 1 && rows.step.output == phases.size * phases.step.output &&
          rows.step.addend == phases.size * phases.step.addend) {
        return give({word, columns, phases.size * rows.size, columns}, phases.step);
      }
      for (Index phase = 0; phase < phases.size; ++phase, at.advance(phases.step, 1)) {
        give({word + phase * columns, sums.step, rows.size, columns}, rows.step);
      }
    });
  }

 protected:
  // Up to `most` of one phase, from this column of the panel on. Moves the origin to the first.
  Loop filters(Index panel, Offsets& origin, Index column, Index most) const {
    const Interval own = own_filters(panel);
    const Index skipped = take_digit(column, own.size());
    origin.advance(nest_.phases[2].step, column);
    for (const int a : {1, 0}) {
      origin.advance(nest_.phases[a].step, take_digit(panel, nest_.phases[a].size));
    }
    Loop some = nest_.filters;
    some.narrow(origin, own.begin + skipped, min(most, own.size() - skipped));
    return some;
  }

  const ConvTask& task_;
  Role role_;
  const Correlation& nest_;
  BlockBuffers& buffers_;

 private:
  Interval own_filters(Index panel) const {
    return Interval{0, nest_.filters.size}.block(panel / turns_, panel_filters_);
  }

  // Calls body(first, rows, origin) for rows that are evenly spaced in the result and the addend.
  template <class Body>
  void for_each_even_run(Index row, Index rows, const Offsets& origin, const Body& body) const {
    const Index *results = buffers_.output_offsets + row, *addends = buffers_.addend_offsets + row;
    const auto give = [&](Index first, Index count, Index stride, Index addend_stride) {
      Offsets at = origin, step{.addend = addend_stride};
      at.*role_ += results[first];
      if (task_.addend) at.addend += addends[first];
      step.*role_ = stride;
      body(first, Loop{count, step}, at);
    };
    for_each_run(results, rows, [&](Index first, Index count, Index stride) {
      if (!task_.addend) return give(first, count, stride, 0);
      for_each_run(addends + first, count, [&](Index skipped, Index length, Index addend_stride) {
        give(first + skipped, length, stride, addend_stride);
      });
    });
  }

  Index turns_, panel_filters_;
};

}  // namespace tw::cpu::TW_ISA
