// The GPU's solvers. Each takes a valid problem of types that it serves.
#pragma once

#include "core/offer.h"
#include "core/problem.h"
#include "gpu/device.h"

namespace tw::gpu {

#define TW_SOLVER(function, P, ...) Offer function(const P&, const Device&, const Allowance&);
#include "gpu/solvers.inc"
#undef TW_SOLVER

// What fused_attention offers for the backward pass.
Offer attention_backward(const AttentionProblem& attention, const Device& device,
                         const Allowance& allowance);

}  // namespace tw::gpu
