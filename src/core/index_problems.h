// The operators that pick whole rows of a tensor by their indices.
#pragma once

#include <string>

#include "core/index_call.h"
#include "core/tensor_slots.h"

namespace tw {

// The tensors of rows are [rows, width] or [rows, lines, width].
class IndexingProblem : public TensorSlots {
 public:
  static constexpr int kIndex = 1;

  DType dtype() const { return (*this)[slots_.table].dtype; }
  double flops() const { return 2 * static_cast<double>((*this)[slots_.picked].elements()); }
  IndexCall call(const Buffers& buffers) const;
  void check_contents(const Buffers& host) const;

  // Which tensor plays each part of the IndexCall.
  struct Parts {
    int table = 0, picked = 0, source = -1, scaling = -1, scaling_gradient = -1;
    bool scatters = false, accumulates = false;
  };
  const Parts& parts() const { return slots_; }

  double alpha = 1;

 protected:
  using TensorSlots::TensorSlots;

  struct Shapes {
    DType dtype, index_dtype;
    Sizes table, picked;
  };
  Shapes read_shapes(FieldReader& fields);
  Shapes take_parts(const Parts& parts);
  void write_shapes(FieldWriter& line) const;

 private:
  Parts slots_;
};

// input[index[i]] += alpha · scaling · source[i]
struct IndexAddProblem : IndexingProblem {
  static constexpr std::string_view kOp = "scaled_index_add";
  // clang-format off
  enum Slot { kInput, kSource = 2, kScaling, kOutputGradient, kSourceGradient, kScalingGradient };
  static constexpr std::string_view kNames[] = {
    "input", "index", "source", "scaling", "output_gradient", "source_gradient", "scaling_gradient"
  };
  // clang-format on

  IndexAddProblem() : IndexingProblem(kNames) {}

  static IndexAddProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

 private:
  Roles roles(const Shapes& shapes, DType scaling) const;
};

// output[i] = source[index[i]]
struct IndexSelectProblem : IndexingProblem {
  static constexpr std::string_view kOp = "index_select";
  enum Slot { kSource, kOutput = 2, kOutputGradient, kSourceGradient };
  static constexpr std::string_view kNames[] = {"source", "index", "output", "output_gradient",
                                                "source_gradient"};

  IndexSelectProblem() : IndexingProblem(kNames) {}

  static IndexSelectProblem parse(FieldReader& fields);
  std::string text() const;
  void validate();

 private:
  Roles roles(const Shapes& shapes) const;
};

}  // namespace tw
