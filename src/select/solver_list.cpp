#include "select/solver_list.h"

#include <algorithm>

#include "core/text.h"

namespace tw {
namespace {

template <class P, auto Solve>
constexpr bool kOnGpu =
    std::is_invocable_v<decltype(Solve), const P&, const gpu::Device&> ||
    std::is_invocable_v<decltype(Solve), const P&, const gpu::Device&, const Allowance&>;

template <class P, auto Solve>
Offer on_floats(const Problem& problem, const AnyDevice& any, const Allowance& allowance) {
  const P& p = std::get<P>(problem);
  constexpr bool kTakesNarrow =
      std::is_same_v<P, MatmulProblem> || std::is_same_v<P, DequantizeProblem>;
  if (!is_float(p.dtype()) && !(kTakesNarrow && is_narrow(p.dtype()))) {
    return Offer::refuse(concat("takes f32, f16 and bf16, not ", name(p.dtype())));
  }
  if (std::is_same_v<P, MatmulProblem> && p.direction == Direction::kBackward) {
    return Offer::refuse("runs forward only, not backward");
  }
  const auto solve = [&](const auto& device) {
    if constexpr (std::is_invocable_v<decltype(Solve), const P&, decltype(device)>) {
      return Solve(p, device);
    } else {
      return Solve(p, device, allowance);
    }
  };
  if constexpr (kOnGpu<P, Solve>) {
    return solve(*std::get<const gpu::Device*>(any));
  } else {
    return solve(std::get<cpu::Device>(any));
  }
}

template <class P, auto Solve>
constexpr Solver solver(std::string_view name, std::string_view family, bool general,
                        Index version = 1) {
  return {name, P::kOp, family, kOnGpu<P, Solve>, general, version, on_floats<P, Solve>};
}

constexpr bool kGeneral = true, kSpecialised = false;

constexpr Solver kSolvers[] = {
    // On a tie the earlier wins, and a plain product has the lighter main loop.
    solver<ConvProblem, cpu::gemm_conv>("cpu_gemm", "gemm", kSpecialised),
    solver<ConvProblem, cpu::implicit_gemm_conv>("cpu_implicit_gemm", "implicit_gemm", kGeneral),
    solver<ConvProblem, cpu::direct_conv>("cpu_direct", "direct", kSpecialised),
    solver<ConvProblem, cpu::winograd_conv>("cpu_winograd", "winograd", kSpecialised),
    solver<ConvProblem, cpu::fft_conv>("cpu_fft", "fft", kSpecialised),
    solver<MatmulProblem, cpu::tiled_matmul>("cpu_tiled", "tiled", kGeneral),
    solver<MatmulProblem, cpu::few_rows_matmul>("cpu_few_rows", "few_rows", kSpecialised),
    solver<AttentionProblem, cpu::fused_attention>("cpu_fused", "fused", kGeneral),
    solver<MergeProblem, cpu::merge_attention>("cpu_merge", "merge", kGeneral),
    solver<AppendProblem, cpu::append_kv>("cpu_append", "append", kGeneral),
    solver<QuantizeProblem, cpu::quantize>("cpu_quantize", "quantize", kGeneral),
    solver<DequantizeProblem, cpu::dequantize>("cpu_dequantize", "dequantize", kGeneral),
    solver<SwigluProblem, cpu::fused_swiglu>("cpu_gated", "gated", kGeneral),
    solver<IndexAddProblem, cpu::index_rows>("cpu_index_add", "index_add", kGeneral),
    solver<IndexSelectProblem, cpu::index_rows>("cpu_index_select", "index_select", kGeneral),
    solver<SparsifyProblem, cpu::sparsify>("cpu_sparsify", "sparsify", kGeneral),
    solver<SparseLinearProblem, cpu::sparse_linear>("cpu_sparse", "sparse", kGeneral),
    solver<ConvProblem, gpu::gemm_conv>("gpu_gemm", "gemm", kSpecialised),
    solver<ConvProblem, gpu::implicit_gemm_conv>("gpu_implicit_gemm", "implicit_gemm", kGeneral),
    solver<ConvProblem, gpu::direct_conv>("gpu_direct", "direct", kSpecialised),
    solver<ConvProblem, gpu::winograd_conv>("gpu_winograd", "winograd", kSpecialised),
    solver<ConvProblem, gpu::fft_conv>("gpu_fft", "fft", kSpecialised),
    solver<MatmulProblem, gpu::tiled_matmul>("gpu_tiled", "tiled", kGeneral),
    solver<AttentionProblem, gpu::fused_attention>("gpu_fused", "fused", kGeneral),
    solver<MergeProblem, gpu::merge_attention>("gpu_merge", "merge", kGeneral),
    solver<AppendProblem, gpu::append_kv>("gpu_append", "append", kGeneral),
    solver<QuantizeProblem, gpu::quantize>("gpu_quantize", "quantize", kGeneral),
    solver<DequantizeProblem, gpu::dequantize>("gpu_dequantize", "dequantize", kGeneral),
    solver<SwigluProblem, gpu::fused_swiglu>("gpu_gated", "gated", kGeneral),
    solver<IndexAddProblem, gpu::index_rows>("gpu_index_add", "index_add", kGeneral),
    solver<IndexSelectProblem, gpu::index_rows>("gpu_index_select", "index_select", kGeneral),
    solver<SparsifyProblem, gpu::sparsify>("gpu_sparsify", "sparsify", kGeneral),
    solver<SparseLinearProblem, gpu::sparse_linear>("gpu_sparse", "sparse", kGeneral),
};

}  // namespace

std::span<const Solver> solver_list() { return kSolvers; }

bool is_solver_name(std::string_view word, std::string_view op) {
  return std::ranges::any_of(
      kSolvers, [&](const Solver& s) { return (op.empty() || op == s.op) && s.answers_to(word); });
}

std::vector<std::string_view> solver_names() {
  std::vector<std::string_view> names;
  for (const Solver& solver : kSolvers) {
    for (const std::string_view name : {solver.family, solver.name}) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

}  // namespace tw
