// For a problem whose tensors' shapes all follow from a few sizes. It lists their roles once, and
// the list serves to validate, to parse and to print.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/direction.h"
#include "core/tensor.h"

namespace tw {

class FieldReader;
class FieldWriter;

class TensorSlots {
 public:
  std::array<std::optional<Tensor>, kMaxOperands> tensors;
  Direction direction = Direction::kForward;

  bool has(int slot) const { return tensors[slot].has_value(); }
  const Tensor& operator[](int slot) const { return tensors[slot].value(); }
  bool is_backward() const { return direction == Direction::kBackward; }
  Operands operands() const;

 protected:
  enum Need { kAbsent, kOptional, kNeeded };
  enum Use { kRead, kWritten, kUpdated };
  struct Role {
    Need need;
    Use use;
    DType dtype;
    Sizes sizes;
    bool is_dense = false;  // Whether no other strides will do.
  };
  using Roles = std::vector<Role>;  // By slot.

  explicit TensorSlots(std::span<const std::string_view> names) : names_(names) {}

  // A tensor from which sizes are taken, before the roles are known.
  const Tensor& leader(int slot, Index rank, std::string_view axes);
  Need only_if(Direction pass, Need need) const { return direction == pass ? need : kAbsent; }

  void check(Roles roles);
  // An optional tensor is there if the line has its name.
  void read(FieldReader& fields, const Roles& roles);
  std::string finish(FieldWriter& line) const;

 private:
  std::span<const std::string_view> names_;
  Roles roles_;
};

}  // namespace tw
