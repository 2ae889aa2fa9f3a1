// The indexing operators. Each element of the result belongs to one task, which sums it in order.
#include <tuple>

#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

constexpr double kElementCycles = 0.8;
constexpr Index kPageElements = 1 << 19;
// The indices that are sorted at once. A row that is named in several batches is rounded in each.
constexpr Index kBatchEntries = kScratchBytes / 2 / sizeof(IndexEntry);

void scatter(IndexTask task, const Kernels& kernels, std::byte* scratch) {
  const IndexCall& call = task.call;
  auto* entries = reinterpret_cast<IndexEntry*>(scratch + kScratchBytes / 2);
  task.entries = entries;
  task.accumulates = call.accumulates;
  Index i = 0;
  do {
    task.entry_count = 0;
    for (const Index end = min(i + kBatchEntries, call.count); i < end; ++i) {
      const Index row = read_integer(call.index.dtype, call.index.at(0, i));
      if (row >= task.rows.begin && row < task.rows.end) entries[task.entry_count++] = {row, i};
    }
    std::ranges::sort(entries, entries + task.entry_count, {},
                      [](const IndexEntry& e) { return std::pair(e.table_row, e.picked_row); });
    kernels.scatter(task, scratch);
    task.accumulates = true;
  } while (i < call.count);
}

void run(const IndexCall& call, const Kernels& kernels, const Threads& threads) {
  const Index parts = threads.count() == 1 ? 1 : Index{4} * threads.count();
  const Index rows = call.scatters ? call.table_rows : call.count;
  // The scaling's gradient sums over rows and lines, so then only the columns are shared out.
  const bool sums = call.scaling_gradient.data != nullptr;
  const Index widest = sums ? round_up(ceil_div(call.width, threads.count()), 16) : kIndexColumns;
  const Index columns = even_block(call.width, min(widest, kIndexColumns), 16);
  const Index lines = max(ceil_div(call.lines, sums ? 1 : parts), 1);
  const Index across = ceil_div(call.width, columns), along = max(ceil_div(call.lines, lines), 1);
  // Long rows are finished a few at a time, while a fresh page that the system cleared is in cache.
  const Index pages = across > 1 ? ceil_div(rows * call.lines * call.width, kPageElements) : 1;
  const Index down =
      sums ? 1 : clamp(max(ceil_div(parts, max(across * along, 1)), pages), 1, max(rows, 1));
  threads.parallel_for(down * along * across, [&](Index index, std::byte* scratch) {
    const Index column = take_digit(index, across), line = take_digit(index, along);
    const IndexTask task{call, Interval{0, rows}.block(index, ceil_div(rows, down)),
                         Interval{0, call.lines}.block(line, lines),
                         Interval{0, call.width}.block(column, columns)};
    call.scatters ? scatter(task, kernels, scratch) : kernels.gather(task, scratch);
  });
}

Offer index_rows(const IndexingProblem& p, const Device& device) {
  const IndexCall shape = p.call({});
  const Index rows = shape.count + (shape.scatters && !shape.accumulates ? shape.table_rows : 0);
  const auto make_run = [&](const Threads& threads) {
    return [p, threads, kernels = device.kernels](const Buffers& buffers, const Queue& /*queue*/) {
      run(p.call(buffers), *kernels, threads);
    };
  };
  return {{device.configure(shape.scatters ? "scatter" : "gather", DType::kF32,
                            volume(rows, shape.lines, shape.width, kElementCycles), make_run)}};
}

}  // namespace

Offer index_add(const IndexAddProblem& p, const Device& device, const Allowance& /*allowance*/) {
  return index_rows(p, device);
}

Offer index_select(const IndexSelectProblem& p, const Device& device,
                   const Allowance& /*allowance*/) {
  return index_rows(p, device);
}

}  // namespace tw::cpu
