#include "core/problem.h"

#include <algorithm>
#include <span>

#include "core/error.h"
#include "core/fields.h"

namespace tw {
namespace {

struct Parser {
  std::string_view op;
  Problem (*parse)(FieldReader&);
};

template <class P>
constexpr Parser kParser = {P::kOp,
                            [](FieldReader& fields) -> Problem { return P::parse(fields); }};

constexpr Parser kParsers[] = {
    kParser<ConvProblem>,        kParser<MatmulProblem>,   kParser<AttentionProblem>,
    kParser<MergeProblem>,       kParser<AppendProblem>,   kParser<QuantizeProblem>,
    kParser<DequantizeProblem>,  kParser<SwigluProblem>,   kParser<IndexAddProblem>,
    kParser<IndexSelectProblem>, kParser<SparsifyProblem>, kParser<SparseLinearProblem>};

const Parser* find_parser(std::string_view op) {
  for (const Parser& parser : kParsers) {
    if (parser.op == op) return &parser;
  }
  return nullptr;
}

}  // namespace

bool is_op_name(std::string_view word) { return find_parser(lower(word)) != nullptr; }

Problem parse_problem(std::string_view line) {
  const std::string lowered = lower(line);
  const auto parts = words(lowered);
  const Parser* parser = parts.empty() ? nullptr : find_parser(parts[0]);
  if (!parser)
    throw invalid(quote(line), " does not start with conv, attention, matmul or another operation");
  FieldReader fields{std::span(parts).subspan(1)};
  Problem problem = parser->parse(fields);
  fields.reject_unread();
  return problem;
}

std::string text(const Problem& problem) {
  return std::visit([](const auto& p) { return p.text(); }, problem);
}

std::string_view op(const Problem& problem) {
  return std::visit([](const auto& p) { return p.kOp; }, problem);
}

DType dtype(const Problem& problem) {
  return std::visit([](const auto& p) { return p.dtype(); }, problem);
}

Direction direction(const Problem& problem) {
  return std::visit([](const auto& p) { return p.direction; }, problem);
}

Operands operands(const Problem& problem) {
  return std::visit([](const auto& p) { return p.operands(); }, problem);
}

double flops(const Problem& problem) {
  return std::visit([](const auto& p) { return p.flops(); }, problem);
}

bool has_output(const Problem& problem) {
  return std::ranges::any_of(operands(problem), [](const Operand& operand) {
    return operand.is_output && operand.tensor && operand.tensor->elements() > 0;
  });
}

Buffers without_empty(const Problem& problem, Buffers buffers) {
  const Operands all = operands(problem);
  for (size_t slot = 0; slot < all.size(); ++slot) {
    if (!all[slot].tensor || all[slot].tensor->elements() == 0) buffers[slot] = nullptr;
  }
  return buffers;
}

void check_contents(const Problem& problem, const Buffers& host) {
  std::visit(
      [&](const auto& p) {
        if constexpr (requires { p.check_contents(host); }) p.check_contents(host);
      },
      problem);
}

}  // namespace tw
