// Attention and its companions in float64, one row of a result at a time. A row is named by its
// place in its tensor: the batch, which is 0 if the tensor is packed, the token and the head.
#pragma once

#include <optional>
#include <vector>

#include "core/problem.h"

namespace tw::reference {

using Row = std::vector<double>;

struct RowPlace {
  Index batch, token, head;
};

Row read_row(const Heads& tensor, const RowPlace& at);

struct AttentionRow {
  Row output;
  double lse;
};

class Attention {
 public:
  Attention(const AttentionProblem& problem, const Buffers& data);

  const AttentionCall& tensors() const { return c_; }

  AttentionRow forward(const RowPlace& place) const;

  // As in the kernels, these take the forward pass's output and LSE as they were stored.
  Row q_gradient(const RowPlace& place) const;
  struct KeyGradients {
    Row k, v;
  };
  KeyGradients key_gradients(const RowPlace& place) const;
  double bias_gradient(const Sizes& index) const;
  double sink_gradient(Index head) const;

 private:
  struct Query {
    Sequence sequence;
    Index number, head;  // The number counts from the sequence's start.
    RowPlace place;
    Row values;
  };
  struct Score {
    double value;
    double cap_slope;  // The derivative of the soft cap.
    double dropout;    // The factor that dropout gives its weight.
  };
  // A weight is exp(score − peak) / total.
  struct Softmax {
    double peak, total;
  };
  struct Upstream {
    Softmax softmax;
    double delta;  // dO·O − dLSE
  };
  struct ScoreGradient {
    double weight = 0, of_score = 0, of_product = 0;
  };

  Query query_at(const RowPlace& place) const;
  Sequence sequence_of(const Heads& offsets, const RowPlace& place) const;
  RowPlace key_place(const Query& query, Index key) const;
  bool sees(const Query& query, Index key) const;
  std::optional<Score> score(const Query& query, Index key) const;
  double sink_logit(Index head) const;
  using Scores = std::vector<std::optional<Score>>;  // One for each key.
  Scores scores(const Query& query) const;
  Softmax softmax(const Query& query, const Scores& row) const;
  Upstream upstream(const Query& query) const;
  ScoreGradient gradient(const Query& query, const Upstream& row, Index key) const;

  const AttentionProblem& p_;
  AttentionCall c_;
};

AttentionRow merge(const MergeCall& call, const RowPlace& at);
// The gradients of one part's output and LSE.
AttentionRow merge_gradient(const MergeCall& call, Index part, const RowPlace& at);

// After rotary embedding at this position, if the call has any.
Row rotated(const AppendCall& call, Row row, Index position);

}  // namespace tw::reference
