#include "core/index_problems.h"

#include <cmath>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

constexpr std::string_view kAxes = "[rows, width] or [rows, lines, width]";

Sizes with_rows(Sizes sizes, Index rows) {
  sizes[0] = rows;
  return sizes;
}

}  // namespace

IndexCall IndexingProblem::call(const Buffers& buffers) const {
  const auto rows = [&](int slot) -> IndexedRows {
    if (slot < 0 || !has(slot)) return {};
    const Tensor& t = (*this)[slot];
    return {buffers[slot], t.byte_stride(0), t.rank() == 3 ? t.byte_stride(1) : 0,
            t.byte_stride(t.rank() - 1)};
  };
  const auto vector = [&](int slot) -> Destination {
    if (slot < 0 || !has(slot)) return {};
    return {buffers[slot], (*this)[slot].dtype, 0, (*this)[slot].byte_stride(0)};
  };
  const Sizes& sizes = (*this)[slots_.table].sizes;
  return {.dtype = dtype(),
          .table_rows = sizes[0],
          .count = (*this)[kIndex].sizes[0],
          .lines = sizes.size() == 3 ? sizes[1] : 1,
          .width = sizes.back(),
          .table = rows(slots_.table),
          .picked = rows(slots_.picked),
          .source = rows(slots_.source),
          .index = vector(kIndex),
          .scaling = vector(slots_.scaling),
          .scaling_gradient = vector(slots_.scaling_gradient),
          .alpha = static_cast<float>(alpha),
          .scatters = slots_.scatters,
          .accumulates = slots_.accumulates};
}

void IndexingProblem::check_contents(const Buffers& host) const {
  const IndexCall c = call(host);
  for (Index i = 0; i < c.count; ++i) {
    const Index row = read_integer(c.index.dtype, c.index.at(0, i));
    if (row >= 0 && row < c.table_rows) continue;
    throw invalid("index: entry ", i, " is ", row, ", which is out of range for ", c.table_rows,
                  " rows");
  }
}

IndexingProblem::Shapes IndexingProblem::read_shapes(FieldReader& fields) {
  const DType dtype = fields.dtype();
  direction = fields.direction({Direction::kForward, Direction::kBackward});
  const Sizes table = parse_sizes(fields.require("shape"), "shape");
  if (table.size() != 2 && table.size() != 3) throw invalid("shape: must be ", kAxes);
  return {dtype, parse_dtype(fields.find("index").value_or("i64"), "index"), table,
          with_rows(table, fields.size("count"))};
}

IndexingProblem::Shapes IndexingProblem::take_parts(const Parts& parts) {
  slots_ = parts;
  const bool has_lines = has(parts.table) && (*this)[parts.table].rank() == 3;
  const Tensor& table = leader(parts.table, has_lines ? 3 : 2, kAxes);
  const Tensor& index = leader(kIndex, 1, "a vector");
  require_integer(index, "index");
  return {table.dtype, index.dtype, table.sizes, with_rows(table.sizes, index.sizes[0])};
}

void IndexingProblem::write_shapes(FieldWriter& line) const {
  const Tensor& index = (*this)[kIndex];
  line.add("shape", (*this)[slots_.table].sizes);
  line.add("count", index.sizes[0]);
  if (index.dtype != DType::kI64) line.add("index", name(index.dtype));
}

IndexAddProblem::Roles IndexAddProblem::roles(const Shapes& shapes, DType scaling) const {
  const auto& [dtype, index_dtype, table, picked] = shapes;
  const Need backward = only_if(Direction::kBackward, kNeeded);
  return {{only_if(Direction::kForward, kNeeded), kUpdated, dtype, table},
          {kNeeded, kRead, index_dtype, {picked[0]}},
          {is_backward() ? kOptional : kNeeded, kRead, dtype, picked},
          {kOptional, kRead, scaling, {table.back()}},
          {backward, kRead, dtype, table},
          {backward, kWritten, dtype, picked},
          {only_if(Direction::kBackward, kOptional), kWritten, scaling, {table.back()}}};
}

void IndexAddProblem::validate() {
  const Shapes shapes = take_parts(
      is_backward() ? Parts{kOutputGradient, kSourceGradient, kSource, kScaling, kScalingGradient}
                    : Parts{kInput, kSource, -1, kScaling, -1, true, true});
  if (has(kScaling)) require_float((*this)[kScaling], "scaling");
  check(roles(shapes, has(kScaling) ? (*this)[kScaling].dtype : shapes.dtype));
  if (has(kScalingGradient) && !(has(kSource) && has(kScaling))) {
    throw invalid("scaling_gradient: needs the source and the scaling");
  }
  if (!std::isfinite(static_cast<float>(alpha))) throw invalid("alpha: ", alpha, " is not finite");
}

IndexAddProblem IndexAddProblem::parse(FieldReader& fields) {
  IndexAddProblem p;
  const Shapes shapes = p.read_shapes(fields);
  const auto scaling = fields.find("scaling_dtype");
  p.read(fields, p.roles(shapes, scaling ? parse_dtype(*scaling, "scaling_dtype") : shapes.dtype));
  p.alpha = parse_real(fields.find("alpha").value_or("1"), "alpha");
  p.validate();
  return p;
}

std::string IndexAddProblem::text() const {
  FieldWriter line(kOp, dtype());
  write_shapes(line);
  if (alpha != 1) line.add("alpha", alpha);
  if (has(kScaling) && (*this)[kScaling].dtype != dtype()) {
    line.add("scaling_dtype", name((*this)[kScaling].dtype));
  }
  return finish(line);
}

IndexSelectProblem::Roles IndexSelectProblem::roles(const Shapes& shapes) const {
  const auto& [dtype, index_dtype, table, picked] = shapes;
  const Need forward = only_if(Direction::kForward, kNeeded);
  const Need backward = only_if(Direction::kBackward, kNeeded);
  return {{forward, kRead, dtype, table},
          {kNeeded, kRead, index_dtype, {picked[0]}},
          {forward, kWritten, dtype, picked},
          {backward, kRead, dtype, picked},
          {backward, kWritten, dtype, table}};
}

void IndexSelectProblem::validate() {
  check(roles(take_parts(
      is_backward() ? Parts{.table = kSourceGradient, .picked = kOutputGradient, .scatters = true}
                    : Parts{.table = kSource, .picked = kOutput})));
}

IndexSelectProblem IndexSelectProblem::parse(FieldReader& fields) {
  IndexSelectProblem p;
  const Shapes shapes = p.read_shapes(fields);
  p.read(fields, p.roles(shapes));
  p.validate();
  return p;
}

std::string IndexSelectProblem::text() const {
  FieldWriter line(kOp, dtype());
  write_shapes(line);
  return finish(line);
}

}  // namespace tw
