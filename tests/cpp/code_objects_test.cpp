#include "gpu/code_objects.h"

#include <gtest/gtest.h>

namespace tw::test {
namespace {

TEST(CodeObject, ThePtxOfAKernelHasTheVariablesAndNoOtherKernel) {
  const gpu::CodeObject object{"sm_80", "matmul",
                               "variables\n.visible .entry ab() {1}\n.visible .entry a() {2}"};
  EXPECT_EQ(object.ptx_of("ab"), "variables\n.visible .entry ab() {1}\n");
  EXPECT_EQ(object.ptx_of("a"), "variables\n.visible .entry a() {2}\n");
  EXPECT_EQ(object.ptx_of("missing"), "variables\n");
}

}  // namespace
}  // namespace tw::test
