// The GPU's solvers. Each takes a valid problem of types that it serves.
#pragma once

#include "core/offer.h"
#include "core/problem.h"
#include "gpu/device.h"

namespace tw::gpu {

Offer tiled_matmul(const MatmulProblem& matmul, const Device& device, const Allowance& allowance);
Offer implicit_gemm_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance);
Offer gemm_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance);
Offer direct_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance);
Offer winograd_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance);
Offer fft_conv(const ConvProblem& conv, const Device& device, const Allowance& allowance);
Offer fused_attention(const AttentionProblem& attention, const Device& device,
                      const Allowance& allowance);
// What fused_attention offers for the backward pass.
Offer attention_backward(const AttentionProblem& attention, const Device& device,
                         const Allowance& allowance);
Offer merge_attention(const MergeProblem& p, const Device& device);
Offer append_kv(const AppendProblem& p, const Device& device);
Offer quantize(const QuantizeProblem& p, const Device& device);
Offer dequantize(const DequantizeProblem& p, const Device& device);
Offer fused_swiglu(const SwigluProblem& swiglu, const Device& device, const Allowance& allowance);
Offer index_rows(const IndexingProblem& p, const Device& device);
Offer sparsify(const SparsifyProblem& p, const Device& device);
Offer sparse_linear(const SparseLinearProblem& p, const Device& device, const Allowance& allowance);

}  // namespace tw::gpu
