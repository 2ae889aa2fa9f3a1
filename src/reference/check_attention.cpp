#include "reference/check_attention.h"

#include <cmath>
#include <set>
#include <utility>

#include "reference/attention.h"
#include "reference/samples.h"
#include "reference/trial_data.h"

namespace tw::reference {
namespace {

// Calls visit(RowPlace) for rows of a tensor of tokens, packed or not.
template <class Visit>
void for_each_row(Sizes sizes, double share, Comparison& result, const Visit& visit) {
  sizes.pop_back();
  if (sizes.size() == 2) sizes.insert(sizes.begin(), 1);
  for_each_point(sizes, share, result,
                 [&](const Sizes& at) { visit(RowPlace{at[0], at[1], at[2]}); });
}

// Does nothing if the tensor is left out.
void add_row(Deviation& deviation, const Heads& tensor, const RowPlace& at, const Row& expected,
             bool accumulated = false, Index first_column = 0) {
  for (Index d = 0; tensor.data && d < std::ssize(expected); ++d) {
    const std::byte* element = tensor.at(at.batch, at.head, at.token, first_column + d);
    deviation.add_rounded(tensor.dtype, read_number(tensor.dtype, element),
                          expected[d] + (accumulated ? initial_value(element - tensor.data) : 0));
  }
}

// The gradients count as one result, since any of them may cancel to nothing: with one key, those
// of q and k do.
void compare_gradients(const AttentionProblem& p, const Attention& attention, double share,
                       Comparison& result) {
  const AttentionCall& c = attention.tensors();
  for_each_row(p.q.sizes, share, result, [&](const RowPlace& at) {
    add_row(result.output, c.q_gradient, at, attention.q_gradient(at), p.accumulate);
  });
  for_each_row(p.k.sizes, share, result, [&](const RowPlace& at) {
    const auto [k, v] = attention.key_gradients(at);
    add_row(result.output, c.k_gradient, at, k, p.accumulate);
    add_row(result.output, c.v_gradient, at, v, p.accumulate);
  });
  if (p.bias_gradient) {
    for_each_point(p.bias_gradient->sizes, share, result, [&](const Sizes& at) {
      add_row(result.output, c.bias_gradient, {at[0], at[2], at[1]}, {attention.bias_gradient(at)},
              p.accumulate, at[3]);
    });
  }
  for (Index head = 0; p.sink_gradient && head < p.heads(); ++head) {
    add_row(result.output, c.sink_gradient, {0, 0, head}, {attention.sink_gradient(head)},
            p.accumulate);
  }
}

// Any change at all is an infinite error.
void require_untouched(const Heads& tensor, const RowPlace& at, Deviation& deviation) {
  for (Index d = 0; d < tensor.width; ++d) {
    const std::byte* element = tensor.at(at.batch, at.head, at.token, d);
    std::byte stored[sizeof(float)];
    write_number(tensor.dtype, stored, initial_value(element - tensor.data));
    const float initial = read_number(tensor.dtype, stored);
    if (read_number(tensor.dtype, element) != initial) deviation.add(NAN, initial);
  }
}

}  // namespace

void compare_to(const AttentionProblem& p, const Buffers& data, double share, Comparison& result) {
  const Attention attention(p, data);
  if (p.direction != Direction::kForward) return compare_gradients(p, attention, share, result);
  for_each_row(p.q.sizes, share, result, [&](const RowPlace& at) {
    const AttentionRow row = attention.forward(at);
    add_row(result.output, attention.tensors().output, at, row.output);
    add_row(result.second, attention.tensors().lse, at, {row.lse});
  });
}

void compare_to(const MergeProblem& p, const Buffers& data, double share, Comparison& result) {
  MergeCall c = p.call();
  MergeProblem::bind(c, data);
  for_each_row(p.output_sizes(), share, result, [&](const RowPlace& at) {
    if (p.direction == Direction::kForward) {
      const AttentionRow row = merge(c, at);
      add_row(result.output, c.output, at, row.output);
      return add_row(result.output, c.lse, at, {row.lse});
    }
    for (Index part = 0; part < c.parts; ++part) {
      const AttentionRow gradient = merge_gradient(c, part, at);
      add_row(result.output, c.outputs_gradient.part(part), at, gradient.output);
      add_row(result.output, c.lses_gradient.part(part), at, {gradient.lse});
    }
  });
}

void compare_to(const AppendProblem& p, const Buffers& data, double share, Comparison& result) {
  AppendCall c = p.call();
  AppendProblem::bind(c, data);
  std::set<std::pair<Index, Index>> written;
  for (Index index = 0; index < c.sequences.count; ++index) {
    const Sequence sequence = c.sequences.find<HostMemory>(index);
    for (Index i = 0; i < sequence.queries; ++i) {
      const Index token = sequence.first_query + i, position = sequence.keys + i;
      const KeyPlace place = c.sequences.find_key<HostMemory>(sequence, position);
      written.emplace(place.sequence, place.row);
      for (Index head = 0; head < c.kv_heads; ++head) {
        const RowPlace from{index, token, head}, to{place.sequence, place.row, head};
        const auto add = [&](const Heads& pages, Row row, const Heads& scales) {
          for (double& value : row) value /= head_scale(scales, head);
          add_row(result.output, pages, to, row);
        };
        add(c.k_pages, rotated(c, read_row(c.k, from), position), c.k_scale);
        add(c.v_pages, read_row(c.v, from), c.v_scale);
      }
      for (Index head = 0; head < c.heads; ++head) {
        const RowPlace at{index, token, head};
        add_row(result.output, c.rotated_q, at, rotated(c, read_row(c.q, at), position));
      }
    }
  }
  for_each_row(p.k_pages.sizes, share, result, [&](const RowPlace& at) {
    if (written.contains({at.batch, at.token})) return;
    require_untouched(c.k_pages, at, result.second);
    require_untouched(c.v_pages, at, result.second);
  });
}

}  // namespace tw::reference
