// The functions of operators.h in the shared library.
#include <gtest/gtest.h>

#include <cmath>

#include "tilewave/tilewave.hpp"

namespace {

using Floats = std::vector<float>;
using tilewave::Context, tilewave::Tensor;

TEST(OperatorWrappers, SwigluGatesOneValue) {
  const Tensor one{TW_F32, {1, 1}};
  const float x = 2, w1 = 1, w2 = 3, w3 = -1;
  float hidden = NAN, output = NAN;
  tw_swiglu_data data{};
  data.input = &x;
  data.w1 = &w1;
  data.w2 = &w2;
  data.w3 = &w3;
  data.hidden = &hidden;
  data.output = &output;
  tilewave::SwigluPlan(
      Context(), {.input = one, .w1 = one, .w2 = one, .w3 = one, .hidden = one, .output = one})
      .run(data);
  EXPECT_NEAR(output, -12 / (1 + std::exp(-2)), 1e-5);
}

TEST(OperatorWrappers, RowsAreAddedAndSelectedAndABadIndexChangesNothing) {
  const Tensor rows{TW_F32, {2, 1}}, indices{TW_I32, {2}};
  const std::int32_t twice[] = {1, 1}, bad[] = {0, 2};
  const Floats source = {3, 4};
  Floats table = {1, 2}, picked(2, NAN);
  const tilewave::ScaledIndexAddPlan add(
      Context(), {.input = rows, .index = indices, .source = rows, .alpha = 2});
  add.run({0, table.data(), twice, source.data(), nullptr, nullptr, nullptr, nullptr});
  EXPECT_THROW(add.run({0, table.data(), bad, source.data(), nullptr, nullptr, nullptr, nullptr}),
               tilewave::Error);
  EXPECT_EQ(table, Floats({1, 16}));

  tilewave::IndexSelectPlan(Context(), {.source = rows, .index = indices, .output = rows})
      .run({0, table.data(), twice, picked.data(), nullptr, nullptr});
  EXPECT_EQ(picked, Floats({16, 16}));
}

TEST(OperatorWrappers, ARowIsPackedAsDocumentedAndMultiplied) {
  const Tensor row{TW_F32, {1, 4}}, packed{TW_F32, {1, 16}}, words{TW_I32, {1, 4}};
  const Floats weight = {1, 5, -9, 3}, input = {1, 10, 100, 1000};
  Floats values(16, NAN);
  std::uint32_t mask = 0, positions[4] = {};
  tilewave::Sparsify24Plan(
      Context(), {.input = row, .mask = {{TW_I32, {1, 1}}}, .values = packed, .positions = words})
      .run({0, weight.data(), &mask, values.data(), positions, nullptr, nullptr, nullptr});
  EXPECT_EQ(mask, 0b1010U);
  EXPECT_EQ(positions[0], 0x4444444dU);
  EXPECT_EQ(values, Floats({5, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));

  float output = NAN;
  tilewave::SparseLinearPlan(
      Context(), {.input = row, .values = packed, .positions = words, .output = {{TW_F32, {1, 1}}}})
      .run({0, input.data(), values.data(), positions, nullptr, &output});
  EXPECT_EQ(output, 3050);
}

}  // namespace
