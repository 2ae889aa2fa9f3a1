// Merges attention's results over disjoint keys, a row at a time, in the order of the parts.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/row_statistics.h"
#include "cpu/kernels/score_lanes.h"

namespace tw::cpu::TW_ISA {
namespace {

struct MergeBuffers {
  alignas(kLineBytes) float given[kMaxHeadWidth], sums[kMaxHeadWidth];
};

// One row of one head, in every part. A part that saw no key has no weight, whatever its output is.
class MergedRow {
 public:
  MergedRow(const MergeCall& call, Index sequence, Index head, Index row)
      : call_(call), sequence_(sequence), head_(head), row_(row) {
    for (Index c = 0; c < call.parts; ++c) peak_ = __builtin_fmaxf(peak_, get(call.lses.part(c)));
    double total = 0;
    for (Index c = 0; c < call.parts; ++c) total += is_empty(c) ? 0 : weight(c);
    total_ = static_cast<float>(total);
  }

  Destination in(const Heads& tensor) const { return matrix_at(tensor, sequence_, head_, row_); }
  float get(const Heads& tensor) const { return read_unaligned<float>(in(tensor).data); }
  void set(const Heads& tensor, float value) const { write_unaligned(in(tensor).data, value); }

  bool is_empty(Index c) const { return get(call_.lses.part(c)) == -kInfinity; }
  float weight(Index c) const {
    const float count = call_.totals.data ? get(call_.totals.part(c)) : 1;
    return __builtin_expf(get(call_.lses.part(c)) - peak_) * count / total_;
  }
  float lse() const { return peak_ + __builtin_logf(total_); }

 private:
  const MergeCall& call_;
  Index sequence_, head_, row_;
  float peak_ = -kInfinity, total_ = 1;
};

void load_row(const Destination& from, Index width, float* to) {
  if (width % kLanes != 0) store(to + width / kLanes * kLanes, Vec{});
  pack<Floats>(from.source(), 1, width, {to, 0, 1});
}

template <class Body>
void for_each_row(const RowsTask<MergeCall>& task, const Body& body) {
  for (Index row = task.rows.begin; row < task.rows.end; ++row) {
    for (Index head = 0; head < task.call.heads; ++head)
      body(MergedRow(task.call, task.sequence, head, row));
  }
}

}  // namespace

void merge(const RowsTask<MergeCall>& task, std::byte* scratch) {
  auto& buffers = buffers_in<MergeBuffers>(scratch);
  const MergeCall& call = task.call;
  const Index width = call.outputs.width;
  for_each_row(task, [&](const MergedRow& row) {
    clear(buffers.sums, round_up(width, kLanes));
    for (Index c = 0; c < call.parts; ++c) {
      if (row.is_empty(c)) continue;
      load_row(row.in(call.outputs.part(c)), width, buffers.given);
      const float weight = row.weight(c);
      for (Index d = 0; d < width; d += kLanes) {
        store(buffers.sums + d, load(buffers.sums + d) + weight * load(buffers.given + d));
      }
    }
    unpack(buffers.sums, 0, 1, width, {row.in(call.output)});
    if (call.lse.data) row.set(call.lse, row.lse());
  });
}

// With weights w:  dO[c] = w[c] · dO,  and  dLSE[c] = w[c] · (dO·O[c] − dO·O + dLSE).
void merge_gradient(const RowsTask<MergeCall>& task, std::byte* scratch) {
  auto& buffers = buffers_in<MergeBuffers>(scratch);
  const MergeCall& call = task.call;
  const Index width = call.outputs.width;
  for_each_row(task, [&](const MergedRow& row) {
    const Destination gradient = row.in(call.output_gradient);
    load_row(gradient, width, buffers.given);
    const auto dot = [&](Index c) {
      return dot_rows(gradient.source(), row.in(call.outputs.part(c)).source(), width);
    };
    float delta = call.lse_gradient.data ? -row.get(call.lse_gradient) : 0;
    for (Index c = 0; c < call.parts; ++c) delta += row.is_empty(c) ? 0 : row.weight(c) * dot(c);
    for (Index c = 0; c < call.parts; ++c) {
      const bool empty = row.is_empty(c);
      const float weight = row.weight(c);
      for (Index d = 0; d < width; d += kLanes)
        store(buffers.sums + d, empty ? Vec{} : weight * load(buffers.given + d));
      unpack(buffers.sums, 0, 1, width, {row.in(call.outputs_gradient.part(c))});
      row.set(call.lses_gradient.part(c), empty ? 0 : weight * (dot(c) - delta));
    }
  });
}

}  // namespace tw::cpu::TW_ISA
