// The shared library, through tilewave.h and its C++ wrapper.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "tilewave/tilewave.hpp"

namespace {

using Floats = std::vector<float>;
using tilewave::Sizes;

testing::AssertionResult fails(tw_status status, tw_status expected, const std::string& start) {
  if (status == expected && std::string(tw_last_error()).starts_with(start)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ": " << tw_last_error();
}

TEST(Wrapper, MultipliesWithBias) {
  const tilewave::MatmulPlan plan(
      tilewave::Context(),
      {.a = {TW_F32, {2, 3}}, .b = {TW_F32, {3, 2}, {1, 3}}, .bias = {{TW_F32, {2}}}});
  const Floats a = {1, 2, 3, 4, 5, 6}, weight = {1, 0, 0, 1, 1, 1}, bias = {10, 20};
  Floats output(plan.output().elements());
  plan.run(a.data(), weight.data(), bias.data(), output.data());
  EXPECT_EQ(output, (Floats{11, 26, 14, 35}));
  EXPECT_EQ(plan.workspace(), 0U);
  EXPECT_NE(plan.record().find(R"("device":"cpu")"), std::string::npos);
}

TEST(Wrapper, ConvolvesWithPaddingOnOneSide) {
  const tilewave::ConvPlan plan(tilewave::Context(), {.input = {TW_F32, {1, 1, 3}},
                                                      .weight = {TW_F32, {1, 1, 2}},
                                                      .pad_before = {1},
                                                      .pad_after = {0}});
  const Floats input = {1, 2, 3}, weight = {10, 1};
  Floats output(3);
  plan.run(input.data(), weight.data(), nullptr, output.data());
  EXPECT_EQ(plan.output().sizes, (Sizes{1, 1, 3}));
  EXPECT_EQ(output, (Floats{1, 12, 23}));
}

TEST(Wrapper, AddsConvolutionGradientsToWhatIsThere) {
  tilewave::Conv conv{.input = {TW_F32, {1, 1, 3}},
                      .weight = {TW_F32, {1, 1, 2}},
                      .bias = {{TW_F32, {1}}},
                      .accumulate = true};
  const Floats input = {1, 2, 3}, weight = {10, 1}, arriving = {1, -2};
  Floats of_input(3, 100), of_weight(2, 100), of_bias(1, 100);
  tw_conv_data data{};
  data.input = input.data();
  data.weight = weight.data();
  data.output_gradient = arriving.data();
  data.input_gradient = of_input.data();
  data.weight_gradient = of_weight.data();
  data.bias_gradient = of_bias.data();
  for (const int direction : {TW_DATA_GRADIENT, TW_WEIGHT_GRADIENT}) {
    conv.direction = direction;
    tilewave::ConvPlan(tilewave::Context(), conv).run(data);
  }
  EXPECT_EQ(of_input, (Floats{110, 81, 98}));
  EXPECT_EQ(of_weight, (Floats{97, 96}));
  EXPECT_EQ(of_bias, (Floats{99}));
}

TEST(Wrapper, TransposesWithOutputPaddingAResidualAndAnActivation) {
  const tilewave::ConvPlan plan(tilewave::Context(), {.input = {TW_F32, {1, 1, 2}},
                                                      .weight = {TW_F32, {1, 1, 2}},
                                                      .stride = {2},
                                                      .output_padding = {1},
                                                      .residual = {{TW_F32, {5}}},
                                                      .transposed = true,
                                                      .activation = TW_RELU});
  const Floats input = {1, -2}, weight = {10, 1};
  Floats residual(5, 3), output(5);
  tw_conv_data data{};
  data.input = input.data();
  data.weight = weight.data();
  data.residual = residual.data();
  data.output = output.data();
  plan.run(data);
  EXPECT_EQ(output, (Floats{13, 4, 0, 1, 3}));
  data.output = residual.data();
  EXPECT_THROW(plan.run(data), tilewave::Error);
}

TEST(ConvApi, TakesTheStructsOfTheFirstRelease) {
  const int64_t sizes[] = {1, 1, 1};
  const tw_tensor one{sizeof one, TW_F32, 3, sizes, nullptr, TW_HOST, 0};
  tw_conv_problem problem{};
  problem.struct_size = offsetof(tw_conv_problem, output_padding);
  problem.input = problem.weight = problem.output = &one;
  problem.groups = 1;
  problem.direction = 9;  // Past the end of the struct that the caller knows.
  const tilewave::Context context;
  tw_plan* plan = nullptr;
  ASSERT_EQ(tw_conv_plan(context.handle(), &problem, &plan), TW_OK);
  float value = 3, square = 0;
  tw_conv_data data{};
  data.struct_size = offsetof(tw_conv_data, residual);
  data.input = data.weight = data.residual = &value;
  data.output = &square;
  EXPECT_EQ(tw_conv_run(plan, &data, nullptr, nullptr), TW_OK);
  EXPECT_EQ(square, 9);
  tw_plan_destroy(plan);

  problem.struct_size = sizeof problem;
  EXPECT_TRUE(
      fails(tw_conv_plan(context.handle(), &problem, &plan), TW_INVALID_ARGUMENT, "direction"));
}

TEST(Wrapper, AttendsCausallyWithLse) {
  const tilewave::Tensor shape{TW_F32, {1, 2, 1, 1}};
  const tilewave::AttentionPlan plan(
      tilewave::Context(),
      {.q = shape, .k = shape, .v = shape, .lse = {{TW_F32, {1, 1, 2}}}, .causal = true});
  const Floats zeros = {0, 0}, v = {2, 4};
  Floats output(2), lse(2);
  plan.run(zeros.data(), zeros.data(), v.data(), nullptr, output.data(), lse.data());
  EXPECT_EQ(output, (Floats{2, 3}));
  EXPECT_FLOAT_EQ(lse[1], std::log(2.0F));
}

TEST(Wrapper, TakesDataAtAnyByte) {
  const tilewave::MatmulPlan plan(tilewave::Context(), {{TW_F32, {20, 20}}, {TW_F32, {20, 20}}});
  Floats values(400, 2);
  std::vector<char> input(1601), output(1603);
  std::memcpy(&input[1], values.data(), 1600);
  plan.run(&input[1], &input[1], nullptr, &output[3]);
  std::memcpy(values.data(), &output[3], 1600);
  EXPECT_EQ(values, Floats(400, 80));
}

TEST(Wrapper, RunsEmptyTensorsWithoutData) {
  const tilewave::MatmulPlan plan(tilewave::Context(), {{TW_F16, {0, 5}}, {TW_F16, {5, 0}}});
  EXPECT_NO_THROW(plan.run(nullptr, nullptr, nullptr, nullptr));
}

TEST(Wrapper, ThrowsTheLibrarysMessage) {
  tilewave::Context context;
  context.set("threads", "3");
  EXPECT_THROW(context.set("threads", "many"), tilewave::Error);
  EXPECT_EQ(context.get("threads"), "3");
  EXPECT_THROW(tilewave::MatmulPlan(context, {{TW_F32, {2, 3}}, {TW_F32, {4, 2}}}),
               tilewave::Error);
}

class CApi : public testing::Test {
 protected:
  tw_status make(const tw_matmul_problem* given) {
    tw_plan_destroy(std::exchange(plan_, nullptr));
    return tw_matmul_plan(context_.handle(), given, &plan_);
  }
  void TearDown() override { tw_plan_destroy(plan_); }

  tilewave::Context context_;
  tw_plan* plan_ = nullptr;
  int64_t sizes_[2] = {2, 2};
  tw_tensor tensor_{sizeof tensor_, TW_F32, 2, sizes_, nullptr, TW_HOST, 0};
  tw_matmul_problem problem_{sizeof problem_, &tensor_, &tensor_, nullptr, &tensor_};
};

TEST_F(CApi, ReportsItsVersion) { EXPECT_EQ(tw_version(), TW_VERSION); }

TEST_F(CApi, NullArgumentsAreErrors) {
  EXPECT_TRUE(fails(make(nullptr), TW_INVALID_ARGUMENT, "problem"));
  EXPECT_TRUE(fails(tw_matmul_plan(nullptr, &problem_, &plan_), TW_INVALID_ARGUMENT, "context"));
  EXPECT_TRUE(fails(tw_context_create(nullptr), TW_INVALID_ARGUMENT, "context"));
  EXPECT_TRUE(
      fails(tw_matmul_run(nullptr, nullptr, nullptr, nullptr), TW_INVALID_ARGUMENT, "plan"));
  problem_.b = nullptr;
  EXPECT_TRUE(fails(make(&problem_), TW_INVALID_ARGUMENT, "b"));
}

TEST_F(CApi, BadTensorsAreErrors) {
  tensor_.dtype = 77;
  EXPECT_TRUE(fails(make(&problem_), TW_INVALID_ARGUMENT, "a: dtype"));
  tensor_.dtype = TW_F32;
  sizes_[0] = -1;
  EXPECT_TRUE(fails(make(&problem_), TW_INVALID_ARGUMENT, "a:"));
  sizes_[0] = 2;
  const int64_t strides[] = {INT64_MAX, INT64_MIN};
  tensor_.strides = strides;
  EXPECT_TRUE(fails(make(&problem_), TW_INVALID_ARGUMENT, "a:"));
}

TEST_F(CApi, AStructFromANewerHeaderWorksUnlessItSetsANewField) {
  struct {
    tw_matmul_problem known;
    int64_t added;
  } newer{problem_, 0};
  newer.known.struct_size = sizeof newer;
  EXPECT_EQ(make(&newer.known), TW_OK);
  newer.added = 1;
  EXPECT_TRUE(fails(make(&newer.known), TW_UNSUPPORTED, "problem"));
  problem_.struct_size = 0;
  EXPECT_TRUE(fails(make(&problem_), TW_INVALID_ARGUMENT, "problem: struct_size"));
}

TEST_F(CApi, AFailedRunLeavesTheOutputUntouched) {
  ASSERT_EQ(make(&problem_), TW_OK);
  const Floats input(4, 1);
  Floats output(4, 7);
  const auto run = [&](const void* a, const void* b, const void* bias) {
    const tw_matmul_data data{sizeof data, a, b, bias, output.data()};
    return tw_matmul_run(plan_, &data, nullptr, nullptr);
  };
  EXPECT_TRUE(fails(run(input.data(), nullptr, nullptr), TW_INVALID_ARGUMENT, "b"));
  EXPECT_TRUE(fails(run(input.data(), input.data(), input.data()), TW_INVALID_ARGUMENT, "bias"));
  EXPECT_TRUE(fails(run(output.data(), input.data(), nullptr), TW_INVALID_ARGUMENT, "output"));
  tw_conv_data other{};
  other.struct_size = sizeof other;
  other.input = other.weight = input.data();
  other.output = output.data();
  EXPECT_TRUE(fails(tw_conv_run(plan_, &other, nullptr, nullptr), TW_INVALID_ARGUMENT, "plan"));
  EXPECT_EQ(output, Floats(4, 7));
}

}  // namespace
