#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace tw::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Zero if the tensor is left out.
double read(const Heads& tensor, const RowPlace& at, Index column = 0) {
  if (!tensor.data) return 0;
  return read_number(tensor.dtype, tensor.at(at.batch, at.head, at.token, column));
}

double dot(const Row& row, const Heads& tensor, const RowPlace& at) {
  double sum = 0;
  for (Index d = 0; d < tensor.width; ++d) sum += row[d] * read(tensor, at, d);
  return sum;
}

double dot(const Heads& a, const RowPlace& in_a, const Heads& b, const RowPlace& in_b) {
  return dot(read_row(a, in_a), b, in_b);
}

void add_row(Row& sum, double factor, const Heads& tensor, const RowPlace& at) {
  for (Index d = 0; d < tensor.width; ++d) sum[d] += factor * read(tensor, at, d);
}

// Query i lines up with key i + this.
Index diagonal(const AttentionProblem& p, const Sequence& sequence) {
  return p.alignment == Alignment::kTopLeft ? 0 : sequence.keys - sequence.queries;
}

// All of an axis of the scores if the gradient sums it, and otherwise one place.
Interval summed(Index index, Index gradient_size, Index size) {
  return gradient_size == 1 ? Interval{0, size} : Interval{index, index + 1};
}

}  // namespace

Row read_row(const Heads& tensor, const RowPlace& at) {
  Row row(tensor.width);
  add_row(row, 1, tensor, at);
  return row;
}

Attention::Attention(const AttentionProblem& problem, const Buffers& data)
    : p_(problem), c_(problem.call()) {
  AttentionProblem::bind(c_, data);
}

Sequence Attention::sequence_of(const Heads& offsets, const RowPlace& place) const {
  Index index = place.batch;
  while (offsets.data && read_integer(offsets.dtype, offsets.at(index + 1)) <= place.token) ++index;
  return c_.sequences.find<HostMemory>(index);
}

Attention::Query Attention::query_at(const RowPlace& place) const {
  const Sequence sequence = sequence_of(c_.sequences.query_offsets, place);
  return {sequence, place.token - sequence.first_query, place.head, place, read_row(c_.q, place)};
}

RowPlace Attention::key_place(const Query& query, Index key) const {
  const KeyPlace place = c_.sequences.find_key<HostMemory>(query.sequence, key);
  return {place.sequence, place.row, c_.kv_head(query.head)};
}

// Written apart from Visibility, so that each checks the other.
bool Attention::sees(const Query& query, Index key) const {
  const Index ahead = key - query.number - diagonal(p_, query.sequence);
  if (p_.causal && ahead > 0) return false;
  if (p_.window_right && ahead > *p_.window_right) return false;
  return !p_.window_left || -ahead <= *p_.window_left || key < p_.sink_tokens;
}

std::optional<Attention::Score> Attention::score(const Query& query, Index key) const {
  if (!sees(query, key)) return std::nullopt;
  const Sequence& sequence = query.sequence;
  double bias = read(c_.bias, query.place, sequence.first_key + key);
  if (p_.bias && p_.bias->dtype == DType::kBool) bias = bias != 0 ? 0 : -kInfinity;
  if (bias == -kInfinity) return std::nullopt;

  const double k_scale = head_scale(c_.k_scale, c_.kv_head(query.head));
  Score score{p_.scale() * k_scale * dot(query.values, c_.k, key_place(query, key)), 1, 1};
  if (p_.softcap != 0) {
    const double squeezed = std::tanh(score.value / p_.softcap);
    score.value = p_.softcap * squeezed;
    score.cap_slope = 1 - squeezed * squeezed;
  }
  const Index distance = std::abs(query.number + diagonal(p_, sequence) - key);
  const double slope = read(c_.alibi_slopes, {sequence.index, 0, query.head});
  score.value += bias - slope * static_cast<double>(distance);
  if (p_.dropout > 0) {
    const DropoutWords words(read_integer(DType::kI64, c_.seed.data), sequence.index, query.head);
    const bool kept = p_.dropout < 1 && c_.dropout.keeps(words.query(query.number), words.key(key));
    score.dropout = kept ? 1 / (1 - p_.dropout) : 0;
  }
  return score;
}

double Attention::sink_logit(Index head) const {
  return p_.sink_logits ? read(c_.sink_logits, {0, 0, head}) : -kInfinity;
}

Attention::Scores Attention::scores(const Query& query) const {
  Scores row(query.sequence.keys);
  for (Index key = 0; key < query.sequence.keys; ++key) row[key] = score(query, key);
  return row;
}

Attention::Softmax Attention::softmax(const Query& query, const Scores& row) const {
  Row values{sink_logit(query.head)};
  for (const auto& visible : row) {
    if (visible) values.push_back(visible->value);
  }
  Softmax result{*std::ranges::max_element(values), 0};
  for (const double value : values) {
    if (value != -kInfinity) result.total += std::exp(value - result.peak);
  }
  return result;
}

AttentionRow Attention::forward(const RowPlace& place) const {
  const Query query = query_at(place);
  const Scores all = scores(query);
  const auto [peak, total] = softmax(query, all);
  const double v_scale = head_scale(c_.v_scale, c_.kv_head(query.head));
  AttentionRow row{Row(p_.value_width()), peak + std::log(total)};
  for (Index key = 0; key < query.sequence.keys; ++key) {
    if (const auto& visible = all[key]) {
      const double weight = std::exp(visible->value - peak) / total * visible->dropout;
      add_row(row.output, weight * v_scale, c_.v, key_place(query, key));
    }
  }
  return row;
}

Attention::Upstream Attention::upstream(const Query& query) const {
  const double lse = read(c_.lse, query.place);
  return {c_.loses_ties(static_cast<float>(lse)) ? softmax(query, scores(query)) : Softmax{lse, 1},
          dot(c_.output_gradient, query.place, c_.output, query.place) -
              read(c_.lse_gradient, query.place)};
}

Attention::ScoreGradient Attention::gradient(const Query& query, const Upstream& row,
                                             Index key) const {
  const auto visible = score(query, key);
  if (!visible) return {};
  const double weight = std::exp(visible->value - row.softmax.peak) / row.softmax.total;
  const double of_weight = dot(c_.output_gradient, query.place, c_.v, key_place(query, key));
  const double of_score = weight * (of_weight * visible->dropout - row.delta);
  return {weight * visible->dropout, of_score, of_score * visible->cap_slope * p_.scale()};
}

Row Attention::q_gradient(const RowPlace& place) const {
  const Query query = query_at(place);
  const Upstream row = upstream(query);
  Row sum(p_.width());
  for (Index key = 0; key < query.sequence.keys; ++key) {
    if (!sees(query, key)) continue;
    add_row(sum, gradient(query, row, key).of_product, c_.k, key_place(query, key));
  }
  return sum;
}

Attention::KeyGradients Attention::key_gradients(const RowPlace& place) const {
  const Sequence sequence = sequence_of(c_.sequences.key_offsets, place);
  const Index key = place.token - sequence.first_key;
  KeyGradients sums{Row(p_.width()), Row(p_.value_width())};
  if (key >= sequence.keys) return sums;
  for (Index member = 0; member < p_.group_heads(); ++member) {
    const Index head = place.head * p_.group_heads() + member;
    for (Index i = 0; i < sequence.queries; ++i) {
      const RowPlace at{place.batch, sequence.first_query + i, head};
      const Query query{sequence, i, head, at, read_row(c_.q, at)};
      if (!sees(query, key)) continue;
      const ScoreGradient of = gradient(query, upstream(query), key);
      add_row(sums.k, of.of_product, c_.q, query.place);
      add_row(sums.v, of.weight, c_.output_gradient, query.place);
    }
  }
  return sums;
}

double Attention::bias_gradient(const Sizes& index) const {
  const Sizes all = p_.score_sizes();
  const auto along = [&](int axis) {
    return summed(index[axis], p_.bias_gradient->sizes[axis], all[axis]);
  };
  double sum = 0;
  for (Index batch = along(0).begin; batch < along(0).end; ++batch) {
    for (Index head = along(1).begin; head < along(1).end; ++head) {
      for (Index token = along(2).begin; token < along(2).end; ++token) {
        const Query query = query_at({batch, token, head});
        const Upstream row = upstream(query);
        const Interval keys =
            along(3).shifted(-query.sequence.first_key).within({0, query.sequence.keys});
        for (Index key = keys.begin; key < keys.end; ++key) {
          sum += gradient(query, row, key).of_score;
        }
      }
    }
  }
  return sum;
}

double Attention::sink_gradient(Index head) const {
  if (sink_logit(head) == -kInfinity) return 0;
  double sum = 0;
  for (Index batch = 0; batch < p_.batch(); ++batch) {
    for (Index token = 0; token < p_.queries(); ++token) {
      const Upstream row = upstream(query_at({batch, token, head}));
      sum -= std::exp(sink_logit(head) - row.softmax.peak) / row.softmax.total * row.delta;
    }
  }
  return sum;
}

AttentionRow merge(const MergeCall& call, const RowPlace& at) {
  double peak = -kInfinity, total = 0;
  for (Index c = 0; c < call.parts; ++c) peak = std::max(peak, read(call.lses.part(c), at));
  Row sum(call.outputs.width);
  for (Index c = 0; c < call.parts; ++c) {
    const double lse = read(call.lses.part(c), at);
    if (lse == -kInfinity) continue;
    total += std::exp(lse - peak);
    add_row(sum, std::exp(lse - peak), call.outputs.part(c), at);
  }
  for (double& value : sum) value = total == 0 ? 0 : value / total;
  return {sum, peak + std::log(total)};
}

AttentionRow merge_gradient(const MergeCall& call, Index part, const RowPlace& at) {
  AttentionRow gradient{Row(call.outputs.width), 0};
  const double lse = read(call.lses.part(part), at);
  if (lse == -kInfinity) return gradient;
  const AttentionRow merged = merge(call, at);
  const double weight = std::exp(lse - merged.lse);
  const Row upstream = read_row(call.output_gradient, at);
  add_row(gradient.output, weight, call.output_gradient, at);
  const double delta =
      std::inner_product(upstream.begin(), upstream.end(), merged.output.begin(), 0.0) -
      read(call.lse_gradient, at);
  gradient.lse = weight * (dot(call.output_gradient, at, call.outputs.part(part), at) - delta);
  return gradient;
}

Row rotated(const AppendCall& call, Row row, Index position) {
  for (Index pair = 0; pair < call.cos.width; ++pair) {
    double& x = row[call.interleaved ? 2 * pair : pair];
    double& y = row[call.interleaved ? 2 * pair + 1 : pair + call.cos.width];
    const double cos = read(call.cos, {0, position, 0}, pair);
    const double sin = read(call.sin, {0, position, 0}, pair);
    const double old_x = x;
    x = old_x * cos - y * sin;
    y = old_x * sin + y * cos;
  }
  return row;
}

}  // namespace tw::reference
