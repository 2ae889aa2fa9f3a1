// The operations beside attention that take a row at a time: merging, and appending to a cache.
#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

constexpr Index kTaskElements = 16 << 10;

// A row has `row_elements`, over all of its heads and parts.
template <class P, class Call>
Offer by_rows(const P& p, bool packed, Kernel<RowsTask<Call>> kernel, const Device& device,
              Index row_elements) {
  const Call unbound = p.call();
  const Sequences& all = unbound.sequences;
  const Index block = max(kTaskElements / max(row_elements, 1), 1), rows = all.query_rows;

  const Index each = ceil_div(rows, block),
              slots = packed ? all.packed_slots(rows, 1, block) : all.count * each;
  const auto make_run = [&](const Threads& threads) {
    return [=](const Buffers& buffers, const Queue& /*queue*/) {
      Call call = unbound;
      P::bind(call, buffers);
      const Sequences& bound = call.sequences;
      threads.parallel_for(slots, [&](Index slot, std::byte* scratch) {
        const RowBlock found =
            packed ? bound.find_packed_block<HostMemory>(bound.query_offsets, rows, 1, block, slot)
                   : RowBlock{slot / each, slot % each};
        kernel({call, found.sequence, Interval{0, rows}.block(found.number, block)}, scratch);
      });
    };
  };
  return {{device.configure("rows", DType::kF32, volume(packed ? 1 : all.count, rows, row_elements),
                            make_run)}};
}

}  // namespace

Offer merge_attention(const MergeProblem& p, const Device& device, const Allowance& /*allowance*/) {
  const MergeCall call = p.call();
  return by_rows(
      p, /*packed=*/false,
      p.direction == Direction::kForward ? device.kernels->merge : device.kernels->merge_gradient,
      device, call.heads * call.parts * call.outputs.width);
}

Offer append_kv(const AppendProblem& p, const Device& device, const Allowance& /*allowance*/) {
  const AppendCall call = p.call();
  return by_rows(p, p.offsets.has_value(), device.kernels->append, device,
                 call.kv_heads * (call.k.width + call.v.width) + call.heads * call.q.width);
}

}  // namespace tw::cpu
