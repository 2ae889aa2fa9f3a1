// A problem of any operation: a plain value that prints to, and parses from, one line.
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "core/append_problem.h"
#include "core/attention_problem.h"
#include "core/conv_problem.h"
#include "core/index_problems.h"
#include "core/matmul_problem.h"
#include "core/merge_problem.h"
#include "core/quantize_problem.h"
#include "core/sparse_problems.h"
#include "core/swiglu_problem.h"

namespace tw {

using Problem =
    std::variant<ConvProblem, MatmulProblem, AttentionProblem, MergeProblem, AppendProblem,
                 QuantizeProblem, DequantizeProblem, SwigluProblem, IndexAddProblem,
                 IndexSelectProblem, SparsifyProblem, SparseLinearProblem>;

bool is_op_name(std::string_view word);

// Returns a validated problem, or throws an Error that names the faulty field. Ignores case.
Problem parse_problem(std::string_view line);

// Problems that compute the same thing from the same layout have the same text.
std::string text(const Problem& problem);

std::string_view op(const Problem& problem);
DType dtype(const Problem& problem);
Direction direction(const Problem& problem);
Operands operands(const Problem& problem);
double flops(const Problem& problem);
bool has_output(const Problem& problem);  // Of at least one element.
// With null for each tensor that has no elements, as solvers expect.
Buffers without_empty(const Problem& problem, Buffers buffers);

// Throws an Error if an offset, a length or a page number in host memory is wrong.
void check_contents(const Problem& problem, const Buffers& host);

}  // namespace tw
