#include "core/sparse_problems.h"

#include <algorithm>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

Sizes value_sizes(Index rows, Index columns) { return {rows, round_up(columns, kWordTerms) / 2}; }
Sizes position_sizes(Index rows, Index columns) {
  return {ceil_div(columns, kWordTerms), round_up(rows, 4)};
}

Destination matrix_in(const TensorSlots& p, int slot, const Buffers& buffers) {
  if (!p.has(slot)) return {};
  const Tensor& t = p[slot];
  return {buffers[slot], t.dtype, t.rank() == 2 ? t.byte_stride(0) : 0,
          t.byte_stride(t.rank() - 1)};
}

}  // namespace

SparsifyProblem::Roles SparsifyProblem::roles(DType dtype, Index rows, Index columns) const {
  const bool unpacks = how == Pruning::kUnpack;
  const Need source = unpacks ? kAbsent : kNeeded, result = unpacks ? kNeeded : kOptional;
  const Need transposed = unpacks ? kAbsent : kOptional;
  const Use packed = unpacks ? kRead : kWritten;
  return {{source, kRead, dtype, {rows, columns}},
          {source,
           how == Pruning::kGivenMask ? kRead : kWritten,
           DType::kI32,
           {ceil_div(rows, 4), ceil_div(columns, 4)}},
          {result, packed, dtype, value_sizes(rows, columns), true},
          {result, packed, DType::kI32, position_sizes(rows, columns), true},
          {transposed, kWritten, dtype, value_sizes(columns, rows), true},
          {transposed, kWritten, DType::kI32, position_sizes(columns, rows), true},
          {result, kWritten, dtype, {rows, columns}}};
}

void SparsifyProblem::validate() {
  const Tensor& whole = leader(how == Pruning::kUnpack ? kDense : kInput, 2, "[rows, columns]");
  check(roles(whole.dtype, whole.sizes[0], whole.sizes[1]));
  for (const int values : {kValues, kValuesT}) {
    if (has(values) == has(values + 1)) continue;
    throw invalid(kNames[values], ": goes with ", kNames[values + 1], "; give both or neither");
  }
  if (has(kValuesT) && !limits_columns(how)) {
    throw invalid("values_t: ", kAlgorithms[static_cast<int>(how)], " leaves no 2:4 transpose");
  }
}

SparsifyCall SparsifyProblem::call(const Buffers& buffers) const {
  const auto in = [&](int slot) { return matrix_in(*this, slot, buffers); };
  return {matrix().sizes[0],
          matrix().sizes[1],
          in(kInput),
          in(kMask),
          in(kDense),
          {{in(kValues), in(kPositions)}, {in(kValuesT), in(kPositionsT)}},
          how};
}

SparsifyProblem SparsifyProblem::parse(FieldReader& fields) {
  SparsifyProblem p;
  const DType dtype = fields.dtype();
  fields.direction({Direction::kForward});
  const std::string_view word = fields.find("algorithm").value_or(kAlgorithms[0]);
  const auto* found = std::ranges::find(kAlgorithms, word);
  if (found == std::end(kAlgorithms)) {
    throw invalid("algorithm: ", quote(word), " is not one such as ", kAlgorithms[0]);
  }
  p.how = static_cast<Pruning>(found - kAlgorithms);
  const Index rows = fields.size("rows");
  p.read(fields, p.roles(dtype, rows, fields.size("columns")));
  p.validate();
  return p;
}

std::string SparsifyProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("rows", matrix().sizes[0]);
  line.add("columns", matrix().sizes[1]);
  line.add("algorithm", kAlgorithms[static_cast<int>(how)]);
  return finish(line);
}

SparseLinearProblem::Roles SparseLinearProblem::roles(DType dtype, Index m, Index n, Index k) {
  return {{kNeeded, kRead, dtype, {m, k}},
          {kNeeded, kRead, dtype, value_sizes(n, k), true},
          {kNeeded, kRead, DType::kI32, position_sizes(n, k), true},
          {kOptional, kRead, dtype, {n}},
          {kNeeded, kWritten, dtype, {m, n}}};
}

void SparseLinearProblem::validate() {
  leader(kInput, 2, "[rows, features]");
  leader(kValues, 2, "[outputs, kept features]");
  check(roles(dtype(), m(), n(), k()));
}

double SparseLinearProblem::flops() const {
  return 2 * static_cast<double>(m() * n()) * static_cast<double>(k());
}

Destination SparseLinearProblem::matrix(Slot slot, const Buffers& buffers) const {
  return matrix_in(*this, slot, buffers);
}

SparseLinearProblem SparseLinearProblem::parse(FieldReader& fields) {
  SparseLinearProblem p;
  const DType dtype = fields.dtype();
  fields.direction({Direction::kForward});
  const Index m = fields.size("m"), n = fields.size("n");
  p.read(fields, roles(dtype, m, n, fields.size("k")));
  p.validate();
  return p;
}

std::string SparseLinearProblem::text() const {
  FieldWriter line(kOp, dtype());
  line.add("m", m());
  line.add("n", n());
  line.add("k", k());
  return finish(line);
}

}  // namespace tw
