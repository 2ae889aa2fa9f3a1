// The arithmetic that cuts GPU work into tasks.
#include "gpu/grid.h"

#include <gtest/gtest.h>

#include <random>

#include "checks.h"
#include "core/text.h"
#include "gpu_suite.h"

namespace tw::test {
namespace {

TEST(Divisor, DividesExactlyBelowTwoToThe63) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const auto any = [&] { return static_cast<Index>(random() >> (1 + random() % 63)); };
  for (int i = 0; i < 100'000; ++i) {
    const Index size = max(any(), 1);
    for (const Index index : {any(), size - 1, size, INT64_MAX, INT64_MAX / size * size - 1}) {
      Index rest = index;
      ASSERT_EQ(take_digit(rest, gpu::divisor(size)), index % size);
      ASSERT_EQ(rest, index / size);
    }
  }
}

// On one compute unit, this sum is too long for one task, and its parts do not all fit at once.
TEST(Grid, SplitTilesTakeTurnsAtTheWorkspace) {
  const auto& devices = gpu::discover().devices;
  if (devices.empty() || !devices[0]->why_unusable().empty()) GTEST_SKIP() << "needs a GPU";
  const gpu::Device& real = *devices[0];
  gpu::DeviceProperties properties = real.properties();
  properties.compute_units = 1;
  const gpu::Device small(real.runtime(), 0, properties);
  expect_matches(
      named(on_gpu(small), {"128x128_split"}),
      concat("matmul dtype=f16 m=2 n=257 k=", small.has("matrix_f16") ? 360001 : 105001));
}

}  // namespace
}  // namespace tw::test
