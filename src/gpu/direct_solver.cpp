#include "gpu/solvers.h"

namespace tw::gpu {

Offer direct_conv(const ConvProblem& /*conv*/, const Device& /*device*/,
                  const Allowance& /*allowance*/) {
  return Offer::refuse("this build has no kernels for it");
}

}  // namespace tw::gpu
