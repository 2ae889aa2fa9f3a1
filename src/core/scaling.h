// The scales of a matrix of narrow floats, as problems describe them. ScaledMatrix defines them.
#pragma once

#include <optional>
#include <string_view>

#include "core/matrices.h"
#include "core/tensor.h"

namespace tw {

class FieldReader;
class FieldWriter;

// `suffix` ends the fields' names, as in scale_a.
struct Scaling {
  std::optional<Tensor> scale;         // One for each block: f32, e8m0 or e4m3.
  std::optional<Tensor> tensor_scale;  // One f32.
  Sizes block = {0, 0};                // Its rows and columns. Zero is all of them.

  static Scaling parse(FieldReader& fields, std::string_view suffix, const Sizes& matrix);
  void write(FieldWriter& line, std::string_view suffix) const;

  Sizes scale_sizes(const Sizes& matrix) const;
  void validate(const Sizes& matrix, std::string_view suffix);

  ScaledMatrix bind(const Destination& codes, std::byte* scale_data,
                    std::byte* tensor_scale_data) const;
};

// The tensor's last two axes.
Destination as_matrix(const Tensor& tensor, std::byte* data);

// For a tensor of one f32, of any rank.
void normalize_scalar(std::optional<Tensor>& tensor, std::string_view what);
std::optional<Tensor> read_scalar(FieldReader& fields, std::string_view name);

}  // namespace tw
