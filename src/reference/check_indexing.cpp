#include <unordered_map>

#include "reference/check_operators.h"
#include "reference/samples.h"
#include "reference/trial_data.h"

namespace tw::reference {

void compare_to(const IndexingProblem& p, const Buffers& data, double share, Comparison& result) {
  const IndexCall call = p.call(data);
  const auto get = [&](const IndexedRows& x, Index row, Index line, Index column) -> double {
    return read_number(call.dtype, x.at(row, line, column));
  };
  const auto factor = [&](Index column) {
    return p.alpha *
           (call.scaling.data ? read_number(call.scaling.dtype, call.scaling.at(0, column)) : 1);
  };
  const auto row_of = [&](Index i) { return read_integer(call.index.dtype, call.index.at(0, i)); };
  const auto looked_up = [&](Index i, Index line, Index column) {
    return row_of(i) >= 0 && row_of(i) < call.table_rows ? get(call.table, row_of(i), line, column)
                                                         : 0;
  };
  std::unordered_map<Index, std::vector<Index>> places;
  for (Index i = 0; call.scatters && i < call.count; ++i) places[row_of(i)].push_back(i);

  const Sizes sizes = {call.scatters ? call.table_rows : call.count, call.lines, call.width};
  for_each_point(sizes, share, result, [&](const Sizes& index) {
    const Index row = index[0], line = index[1], column = index[2];
    if (!call.scatters) {
      return result.output.add(get(call.picked, row, line, column),
                               factor(column) * looked_up(row, line, column));
    }
    double expected =
        call.accumulates ? initial_value(call.table.at(row, line, column) - call.table.data) : 0;
    for (const Index i : places[row])
      expected += factor(column) * get(call.picked, i, line, column);
    result.output.add(get(call.table, row, line, column), expected);
  });

  const Destination& gradient = call.scaling_gradient;
  if (!gradient.data) return;
  // A few sums are too few to average over, so they count with the rest.
  Deviation& deviation = call.width < kEnoughValues ? result.output : result.second;
  for_each_point({call.width}, share, result, [&](const Sizes& index) {
    double expected = 0;
    for (Index i = 0; i < call.count; ++i) {
      for (Index line = 0; line < call.lines; ++line) {
        expected += get(call.source, i, line, index[0]) * looked_up(i, line, index[0]);
      }
    }
    deviation.add(read_number(gradient.dtype, gradient.at(0, index[0])), p.alpha * expected);
  });
}

}  // namespace tw::reference
