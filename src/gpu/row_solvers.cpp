// The launches of attention's kernels that take a row at a time.
#include "gpu/attention_plans.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

// complete(arguments, buffers, queue) gives the arguments their data.
template <class Arguments, class Complete>
Configuration launch(const Device& device, const char* kernel, const Arguments& arguments,
                     Index tasks, double bytes, const Complete& complete) {
  const Grid grid(device,
                  {.op = "attention_rows",
                   .kernel = kernel,
                   .tiles = tasks,
                   .steps = 1,
                   .bytes = bytes,
                   .multiplier = Multiplier::kFma},
                  1);
  return configure("rows", grid, [=](const Buffers& buffers, const Queue& queue) {
    Arguments a = arguments;
    complete(a, buffers, queue);
    return a;
  });
}

template <class Arguments, class Complete>
Configuration launch_rows(const Device& device, const char* kernel, Arguments a, Index batch,
                          Index heads, Index row_bytes, const Complete& complete) {
  const Index tokens = a.call.sequences.query_rows;
  a.heads = divisor(heads);
  a.tokens = divisor(tokens);
  a.rows = batch * tokens * heads;
  return launch(device, kernel, a, ceil_div(a.rows, kTaskRows), volume(a.rows, row_bytes),
                complete);
}

}  // namespace

Heads statistics_layout(const AttentionProblem& p) {
  constexpr Index kRowBytes = sizeof(RowStatistics);
  static_assert(kRowBytes == kChunkBytes);
  const Index head_bytes = p.queries() * kRowBytes;
  return {.sequence_stride = p.packed() ? 0 : p.heads() * head_bytes,
          .head_stride = head_bytes,
          .row_stride = kRowBytes};
}

Configuration find_statistics(const AttentionProblem& p, const Device& device) {
  StatisticsArguments arguments;
  arguments.call = p.call();
  arguments.statistics = statistics_layout(p);
  return launch_rows(device, "tw_attention_statistics", arguments, p.batch(), p.heads(),
                     2 * p.value_width() * size_of(p.dtype()),
                     [](StatisticsArguments& a, const Buffers& buffers, const Queue& queue) {
                       AttentionProblem::bind(a.call, buffers);
                       a.statistics.data = queue.workspace;
                       a.in_chunks = rows_in_chunks({&a.call.output, &a.call.output_gradient});
                     });
}

Configuration sum_rows(const AttentionProblem& p, const RowSum& sum, const Device& device) {
  const RowSumArguments arguments{
      {}, sum, statistics_layout(p), p.call().sink_logits, p.accumulate};
  return launch(device, "tw_attention_row_sum", arguments, sum.elements(),
                volume(p.batch(), p.heads(), p.queries(), kChunkBytes),
                [](RowSumArguments& a, const Buffers& buffers, const Queue& queue) {
                  using enum AttentionProblem::Slot;
                  a.sum.result.data = buffers[a.sum.of_sink ? kSinkGradient : kBiasGradient];
                  a.sink_logits.data = buffers[kSinkLogits];
                  a.statistics.data = queue.workspace;
                });
}

Offer merge_attention(const MergeProblem& p, const Device& device, const Allowance& /*allowance*/) {
  RowArguments<MergeCall> arguments;
  const MergeCall& call = arguments.call = p.call();
  return {{launch_rows(
      device, "tw_merge_attention", arguments, call.sequences.count, call.heads,
      (call.parts + 1) * call.outputs.width * size_of(p.dtype()),
      [](RowArguments<MergeCall>& a, const Buffers& buffers, const Queue& /*queue*/) {
        MergeCall& c = a.call;
        MergeProblem::bind(c, buffers);
        a.in_chunks =
            rows_in_chunks({&c.outputs, &c.output, &c.output_gradient, &c.outputs_gradient}) &&
            in_chunks(c.outputs.part_stride, c.outputs_gradient.part_stride);
      })}};
}

Offer append_kv(const AppendProblem& p, const Device& device, const Allowance& /*allowance*/) {
  AppendArguments arguments;
  const AppendCall& call = arguments.call = p.call();
  arguments.page_size = divisor(call.sequences.page_size);
  return {{launch_rows(
      device, "tw_append_kv", arguments, p.offsets ? min(p.sequences(), 1) : p.sequences(),
      2 * call.kv_heads + call.heads, 2 * call.k.width * size_of(p.dtype()),
      [](AppendArguments& a, const Buffers& buffers, const Queue& /*queue*/) {
        AppendCall& c = a.call;
        AppendProblem::bind(c, buffers);
        a.in_chunks = rows_in_chunks({&c.k, &c.v, &c.k_pages, &c.v_pages, &c.q, &c.rotated_q});
      })}};
}

}  // namespace tw::gpu
