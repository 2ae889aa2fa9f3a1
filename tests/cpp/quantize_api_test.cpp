// Quantisation and scaled products in the shared library.
#include <gtest/gtest.h>

#include <cmath>

#include "tilewave/tilewave.hpp"

namespace {

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;
using tilewave::Tensor;

struct Quantizing : testing::Test {
  const Tensor wide{TW_F32, {2, 2}}, narrow{TW_E4M3, {2, 2}}, row_scales{TW_F32, {2, 1}};
  const Floats given = {896, 2, -0.5, 224};
};

template <class Plan, class Data>
void run(const Plan& plan, const Data& data) {
  Bytes workspace(plan.workspace());
  plan.run(data, workspace.data());
}

TEST_F(Quantizing, TheWrapperFindsRowScalesAndInverts) {
  Bytes codes(4);
  Floats scales(2, NAN), values(4, NAN);
  tw_quantize_data forward{};
  forward.input = given.data();
  forward.output = codes.data();
  forward.scale = scales.data();
  const tilewave::Context context;
  run(tilewave::QuantizePlan(
          context, {.input = wide, .output = narrow, .scale = row_scales, .block = {1, 0}}),
      forward);
  EXPECT_EQ(codes, Bytes({0x7e, 0x38, 0xb8, 0x7e}));
  EXPECT_EQ(scales, Floats({2, 0.5}));

  run(tilewave::DequantizePlan(
          context, {.input = narrow, .output = wide, .scale = row_scales, .block = {1, 0}}),
      tw_dequantize_data{0, codes.data(), values.data(), scales.data(), nullptr});
  EXPECT_EQ(values, given);
}

TEST_F(Quantizing, TheWrappersProductAppliesScalesAndFindsTheAmax) {
  const Bytes codes = {0x7e, 0x38, 0xb8, 0x7e};
  const Floats scales = {2, 0.5}, minus_identity = {-1, 0, 0, -1};
  Floats output(4, NAN);
  float amax = NAN;
  tw_matmul_data data{};
  data.a = codes.data();
  data.b = minus_identity.data();
  data.scale_a = scales.data();
  data.output = output.data();
  data.amax = &amax;
  run(tilewave::MatmulPlan(tilewave::Context(), {.a = narrow,
                                                 .b = wide,
                                                 .output = wide,
                                                 .scale_a = row_scales,
                                                 .amax = {{TW_F32, {1}}},
                                                 .block_a = {1, 0}}),
      data);
  EXPECT_EQ(output, Floats({-896, -2, 0.5, -224}));
  EXPECT_EQ(amax, 896);
}

}  // namespace
