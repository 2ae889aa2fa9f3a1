#include "core/tensor_slots.h"

#include <utility>

#include "core/error.h"
#include "core/fields.h"

namespace tw {

Operands TensorSlots::operands() const {
  Operands all{};
  for (size_t slot = 0; slot < roles_.size(); ++slot) {
    const Use use = roles_[slot].use;
    all[slot] = {names_[slot], pointer(tensors[slot]), use != kRead, use == kUpdated};
  }
  return all;
}

const Tensor& TensorSlots::leader(int slot, Index rank, std::string_view axes) {
  std::optional<Tensor>& tensor = tensors[slot];
  if (!tensor) throw invalid(names_[slot], ": the ", name(direction), " pass needs it");
  require_rank(*tensor, rank, names_[slot], axes);
  normalize(*tensor, names_[slot]);
  return *tensor;
}

void TensorSlots::check(Roles roles) {
  roles_ = std::move(roles);
  for (size_t slot = 0; slot < roles_.size(); ++slot) {
    const auto& [need, use, dtype, sizes, is_dense] = roles_[slot];
    const std::string_view what = names_[slot];
    std::optional<Tensor>& tensor = tensors[slot];
    if (!tensor) {
      if (need == kNeeded) throw invalid(what, ": the ", name(direction), " pass needs it");
      continue;
    }
    if (need == kAbsent) throw invalid(what, ": the ", name(direction), " pass does not take it");
    require_sizes(*tensor, sizes, what);
    normalize(*tensor, what);
    require_dtype(*tensor, dtype, what);
    if (use != kRead) require_no_overlap(*tensor, what);
    if (is_dense && !tensor->same_layout(Tensor::contiguous(dtype, sizes))) {
      throw invalid(what, ": must be contiguous");
    }
  }
}

void TensorSlots::read(FieldReader& fields, const Roles& roles) {
  for (size_t slot = 0; slot < roles.size(); ++slot) {
    const Role& role = roles[slot];
    if (role.need == kNeeded || (role.need == kOptional && fields.flag(names_[slot]))) {
      tensors[slot] = read_tensor(fields, names_[slot], role.dtype, role.sizes);
    }
  }
}

std::string TensorSlots::finish(FieldWriter& line) const {
  for (size_t slot = 0; slot < roles_.size(); ++slot) {
    line.flag(names_[slot], roles_[slot].need == kOptional && tensors[slot]);
  }
  write_strides(line, operands());
  return line.finish(direction);
}

}  // namespace tw
