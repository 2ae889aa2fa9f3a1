// The GPU's solvers. Each takes a valid forward problem of a float type.
#pragma once

#include "core/offer.h"
#include "core/problem.h"
#include "gpu/device.h"

namespace tw::gpu {

Offer tiled_matmul(const MatmulProblem& matmul, const Device& device);
Offer implicit_gemm_conv(const ConvProblem& conv, const Device& device);
Offer gemm_conv(const ConvProblem& conv, const Device& device);
Offer fused_attention(const AttentionProblem& attention, const Device& device);

}  // namespace tw::gpu
