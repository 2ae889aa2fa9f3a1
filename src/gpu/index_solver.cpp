// The launches of the indexing operators.
#include "gpu/grid.h"
#include "gpu/kernels/index_arguments.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

constexpr Index kLeastSplitSteps = 8;

bool lies_in_chunks(const IndexCall& call) {
  const auto rows = [&](const IndexedRows& x) {
    return !x.data || (x.column_stride == size_of(call.dtype) &&
                       in_chunks(address(x.data), x.row_stride, x.line_stride));
  };
  const Destination& scaling = call.scaling;
  return call.width % kIndexPiece == 0 && rows(call.table) && rows(call.picked) &&
         rows(call.source) &&
         (!scaling.data ||
          (scaling.column_stride == size_of(scaling.dtype) && in_chunks(address(scaling.data))));
}

class IndexSteps {
 public:
  IndexSteps(const IndexingProblem& p, const Device& device)
      : p_(p), shape_(p.call({})), device_(device) {}

  Configuration gather() const {
    return launch("gather", {.step = IndexStep::kGather, .rows = shape_.count}, true, 0);
  }

  Configuration searching_scatter() const {
    return launch("search", {.step = IndexStep::kScatter, .rows = scattered_rows()}, true,
                  volume(shape_.count));
  }

  Configuration linked_scatter() const {
    const auto chain = [&](IndexStep step, Index rows, double searched) {
      return launch("", {.step = step, .rows = rows}, false, searched);
    };
    Configuration all = chained(
        "linked",
        {chain(IndexStep::kClearEnds, shape_.table_rows, 0),
         chain(IndexStep::kFindEnds, shape_.count, 0),
         // A repeat lies about as far on as there are rows.
         chain(IndexStep::kLink, shape_.count, volume(min(shape_.count, shape_.table_rows)) / 4),
         launch("", {.step = IndexStep::kScatter, .rows = scattered_rows(), .is_linked = true},
                true, 0)});
    all.workspace = 8 * shape_.table_rows + 4 * shape_.count;
    return all;
  }

  Configuration summing_gather(bool split, Index max_workspace) const {
    Work work = work_on(3 * volume(shape_.count, shape_.lines, shape_.width));
    work.tiles = ceil_div(shape_.width, kThreads);
    work.steps = ceil_div(shape_.count * shape_.lines, kThreads / kSummedPieces);
    work.partial_bytes = Index{4} * kThreads;
    const Grid grid(device_, work, split ? useful_splits(device_, work, kLeastSplitSteps) : 1,
                    max_workspace);
    return run_on(split ? "split_sum" : "sum", grid,
                  {.step = IndexStep::kSumScaling,
                   .lines = divisor(shape_.lines),
                   .split_steps = grid.split_steps()});
  }

 private:
  Index scattered_rows() const { return shape_.accumulates ? shape_.count : shape_.table_rows; }

  Work work_on(double elements) const {
    return {.op = "index",
            .kernel = "tw_index",
            .steps = 1,
            .bytes = volume(elements, size_of(shape_.dtype)),
            .multiplier = Multiplier::kFma};
  }

  // There is a thread for each row or, `in_pieces`, for each piece of one.
  Configuration launch(std::string_view name, IndexArguments a, bool in_pieces,
                       double searched) const {
    const Index pieces = in_pieces ? ceil_div(shape_.width, kIndexPiece) : 1,
                lines = in_pieces ? shape_.lines : 1;
    a.pieces = divisor(pieces);
    a.lines = divisor(lines);
    Work work = work_on(2 * volume(a.rows, lines, pieces, kIndexPiece));
    work.tiles = ceil_div(a.rows * lines * pieces, kThreads);
    work.step_gathers = searched * kThreads / 4;  // Its lanes mostly read the same entry.
    return run_on(name, Grid(device_, work, 1), a);
  }

  Configuration run_on(std::string_view name, const Grid& grid, const IndexArguments& given) const {
    return configure(name, grid, [p = p_, given](const Buffers& buffers, const Queue&) {
      IndexArguments a = given;
      a.call = p.call(buffers);
      a.in_chunks = lies_in_chunks(a.call);
      return a;
    });
  }

  const IndexingProblem& p_;
  IndexCall shape_;
  const Device& device_;
};

Offer index_rows(const IndexingProblem& p, const Device& device, Index max_workspace) {
  const IndexSteps steps(p, device);
  const IndexingProblem::Parts& parts = p.parts();
  if (parts.scatters) {
    Offer offer{{steps.searching_scatter()}};
    if (p[p.kIndex].elements() <= UINT32_MAX)
      offer.configurations.push_back(steps.linked_scatter());
    return offer;
  }
  if (parts.scaling_gradient < 0 || !p.has(parts.scaling_gradient)) return {{steps.gather()}};
  return {{steps.summing_gather(false, max_workspace), steps.summing_gather(true, max_workspace)}};
}

}  // namespace

Offer index_add(const IndexAddProblem& p, const Device& device, const Allowance& allowance) {
  return index_rows(p, device, allowance.max_workspace);
}

Offer index_select(const IndexSelectProblem& p, const Device& device, const Allowance& allowance) {
  return index_rows(p, device, allowance.max_workspace);
}

}  // namespace tw::gpu
