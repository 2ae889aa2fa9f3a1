#include "cpu/kernels/row_statistics.h"

#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/score_lanes.h"

namespace tw::cpu::TW_ISA {
namespace {

float float_at(const Heads& tensor, Index sequence, Index head, Index row = 0, Index column = 0) {
  return read_element(tensor.dtype, tensor.at(sequence, head, row, column));
}

[[gnu::cold]] Index count_ties(const AttentionCall& call, const Sequence& sequence, Index head,
                               Index query, float lse) {
  Index ties = call.sink_logits.data && float_at(call.sink_logits, 0, head) >= lse ? 1 : 0;
  for (const Zone zone : {Zone::kSinks, Zone::kWindow}) {
    const Interval keys =
        call.visibility(sequence).keys_seen(zone, query).shifted(sequence.first_key);
    for (Index key = keys.begin; key < keys.end; ++key) {
      if (float_at(call.bias, sequence.index, head, sequence.first_query + query, key) >= lse)
        ++ties;
    }
  }
  return ties;
}

}  // namespace

float dot_rows(const Source& a, const Source& b, Index width) {
  Vec sums{};
  Index d = 0;
  if (a.dtype == b.dtype && a.column_stride == size_of(a.dtype) &&
      b.column_stride == a.column_stride) {
    with_dtype(a.dtype, [&](auto dtype) {
      for (; d + kLanes <= width; d += kLanes) {
        sums += load_elements<dtype>(a.at(0, d)) * load_elements<dtype>(b.at(0, d));
      }
    });
  }
  for (; d < width; ++d) {
    sums[d % kLanes] += read_element(a.dtype, a.at(0, d)) * read_element(b.dtype, b.at(0, d));
  }
  return sum_lanes(sums);
}

RowStatistics row_statistics(const AttentionCall& call, const Sequence& sequence, Index head,
                             Index query) {
  const Index row = sequence.first_query + query;
  RowStatistics found;
  found.lse = float_at(call.lse, sequence.index, head, row);
  if (call.lse_gradient.data)
    found.lse_gradient = float_at(call.lse_gradient, sequence.index, head, row);
  found.delta = dot_rows(matrix_at(call.output_gradient, sequence.index, head, row).source(),
                         matrix_at(call.output, sequence.index, head, row).source(), call.v.width) -
                found.lse_gradient;
  if (call.loses_ties(found.lse)) {
    found.share =
        1 / static_cast<float>(max(count_ties(call, sequence, head, query, found.lse), 1));
  }
  return found;
}

void row_sum(const RowSumTask& task, std::byte* /*scratch*/) {
  const AttentionCall& call = task.call;
  const auto [sequences, heads, rows] = task.sum.terms(task.element);
  const bool packed = call.sequences.query_offsets.data != nullptr;
  double sum = 0;
  for (Index index = sequences.begin; index < (packed ? call.sequences.count : sequences.end);
       ++index) {
    const Sequence sequence = call.sequences.find<HostMemory>(index);
    const Interval queries = rows.shifted(-sequence.first_query).within({0, sequence.queries});
    for (Index head = heads.begin; head < heads.end; ++head) {
      const float logit = call.sink_logits.data ? float_at(call.sink_logits, 0, head) : -kInfinity;
      for (Index query = queries.begin; query < queries.end; ++query) {
        const RowStatistics row = row_statistics(call, sequence, head, query);
        sum += task.sum.term(row, __builtin_expf(logit - row.lse));
      }
    }
  }
  const Heads& result = task.sum.result;
  std::byte* to = result.at(sequences.begin, heads.begin, rows.begin);
  write_element(result.dtype, to,
                static_cast<float>(sum) + (call.accumulate ? read_element(result.dtype, to) : 0));
}

}  // namespace tw::cpu::TW_ISA
