#include "core/scaling.h"

#include "core/error.h"
#include "core/fields.h"

namespace tw {

Scaling Scaling::parse(FieldReader& fields, std::string_view suffix, const Sizes& matrix) {
  const std::string scale = concat("scale", suffix), block = concat("block", suffix);
  Scaling scaling;
  const auto shape = fields.find(block);
  if (shape) scaling.block = parse_sizes(*shape, block);
  if (scaling.block.size() != 2) throw invalid(block, ": ", quote(*shape), " is not ROWSxCOLUMNS");
  check_sizes(scaling.block, block);
  const Sizes sizes = scaling.scale_sizes(matrix);
  scaling.scale = read_optional(fields, scale, DType::kF32, sizes);
  if (shape && !scaling.scale) scaling.scale = read_tensor(fields, scale, DType::kF32, sizes);
  scaling.tensor_scale = read_scalar(fields, concat("tensor_", scale));
  return scaling;
}

void Scaling::write(FieldWriter& line, std::string_view suffix) const {
  const std::string name = concat("scale", suffix);
  write_optional(line, name, scale);
  if (block != Sizes{0, 0}) line.add(concat("block", suffix), block);
  if (scale) line.strides(name, *scale);
  line.flag(concat("tensor_", name), tensor_scale.has_value());
}

Sizes Scaling::scale_sizes(const Sizes& matrix) const {
  const auto blocks = [&](int axis) {
    return block[axis] == 0 ? 1 : ceil_div(matrix[axis], block[axis]);
  };
  return {blocks(0), blocks(1)};
}

void Scaling::validate(const Sizes& matrix, std::string_view suffix) {
  const std::string what = concat("scale", suffix);
  check_sizes(block, concat("block", suffix));
  normalize_scalar(tensor_scale, concat("tensor_", what));
  if (!scale) {
    if (block != Sizes{0, 0}) throw invalid("block", suffix, ": needs ", what);
    return;
  }
  normalize(*scale, what);
  const DType dtype = scale->dtype;
  if (dtype != DType::kF32 && dtype != DType::kE8m0 && dtype != DType::kE4m3) {
    throw invalid(what, ": dtype is ", name(dtype), ", but must be f32, e8m0 or e4m3");
  }
  if (scale->elements() == 1) scale = Tensor{dtype, {1, 1}, {0, 0}};
  if (scale->sizes != scale_sizes(matrix)) {
    const Sizes sides = {block[0] > 0 ? block[0] : matrix[0], block[1] > 0 ? block[1] : matrix[1]};
    throw invalid(what, ": shape is ", scale->sizes, ", but a ", matrix, " matrix in blocks of ",
                  sides, " needs ", scale_sizes(matrix));
  }
}

ScaledMatrix Scaling::bind(const Destination& codes, std::byte* scale_data,
                           std::byte* tensor_scale_data) const {
  const auto side = [&](int axis) { return block[axis] == 0 ? kWholeAxis : block[axis]; };
  return {codes, scale ? as_matrix(*scale, scale_data) : Destination{}, tensor_scale_data, side(0),
          side(1)};
}

Destination as_matrix(const Tensor& tensor, std::byte* data) {
  return {data, tensor.dtype, tensor.byte_stride(tensor.rank() - 2),
          tensor.byte_stride(tensor.rank() - 1)};
}

void normalize_scalar(std::optional<Tensor>& tensor, std::string_view what) {
  if (!tensor) return;
  normalize(*tensor, what);
  require_dtype(*tensor, DType::kF32, what);
  if (tensor->elements() != 1) {
    throw invalid(what, ": shape is ", tensor->sizes, ", but it must be one value");
  }
  tensor = Tensor{DType::kF32, {1}, {0}};
}

std::optional<Tensor> read_scalar(FieldReader& fields, std::string_view name) {
  if (!fields.flag(name)) return std::nullopt;
  return Tensor::contiguous(DType::kF32, {1});
}

}  // namespace tw
