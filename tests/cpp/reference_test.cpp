// The checks themselves: conversions, the reference on values worked by hand, and the comparison.
#include "reference/reference.h"

#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "reference/attention.h"
#include "reference/check.h"

namespace tw::test {
namespace {

TEST(Conversions, EveryHalfSurvivesTheRoundTrip) {
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    const auto half = static_cast<std::uint16_t>(bits);
    ASSERT_TRUE((bits & 0x7fff) > 0x7c00 ? std::isnan(widen_f16(narrow_f16(widen_f16(half))))
                                         : narrow_f16(widen_f16(half)) == half);
    ASSERT_TRUE((bits & 0x7fff) > 0x7f80 ? std::isnan(widen_bf16(narrow_bf16(widen_bf16(half))))
                                         : narrow_bf16(widen_bf16(half)) == half);
  }
}

TEST(Conversions, NarrowingRoundsToNearestEven) {
  EXPECT_EQ(widen_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(widen_f16(0x7bff), 65504);
  EXPECT_EQ(narrow_f16(1 + 0x1p-11F), 0x3c00);
  EXPECT_EQ(narrow_f16(1 + 0x3p-11F), 0x3c02);
  EXPECT_EQ(narrow_f16(0x3p-25F), 0x0002);
  EXPECT_EQ(narrow_f16(65519), 0x7bff);
  EXPECT_EQ(narrow_f16(65520), 0x7c00);
  EXPECT_EQ(narrow_bf16(1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(narrow_bf16(1 + 0x3p-8F), 0x3f82);
}

TW_ON_EVERY_BACKEND(Rounding);

TEST_P(Rounding, OutputsRoundAsTheScalarConversionsDo) {
  using enum MatmulProblem::Slot;
  for (const DType type : {DType::kF16, DType::kBf16}) {
    const Problem problem = parse_problem(concat("matmul m=40 n=40 k=1 dtype=", name(type)));
    for (const Way& way : GetParam().ways(problem)) {
      const Data data(problem, 0);
      way.run(data.buffers());
      for (Index at = 0; at < 1600; ++at) {
        std::byte rounded[2];
        write_element(type, rounded, data.get(kA, {at / 40, 0}) * data.get(kB, {0, at % 40}));
        ASSERT_EQ(data.get(kOutput, {at / 40, at % 40}), read_element(type, rounded)) << way.name;
      }
    }
  }
}

TEST(Reference, ConvolvesAWorkedExample) {
  using enum ConvProblem::Slot;
  const Problem problem =
      parse_problem("conv input=1x1x5 weight=1x1x2 pad=1:0 dilation=2 stride=2");
  Data data(problem, 0);
  data.change(kInput, [](const Sizes& at, float) { return float(at[2] + 1); });
  data.change(kWeight, [](const Sizes& at, float) { return at[2] == 0 ? 10 : 1; });
  EXPECT_EQ(reference::conv(std::get<ConvProblem>(problem), data.buffers(), {0, 0, 0}), 2);
  EXPECT_EQ(reference::conv(std::get<ConvProblem>(problem), data.buffers(), {0, 0, 1}), 24);
}

TEST(Reference, AttendsAWorkedExample) {
  using enum AttentionProblem::Slot;
  const Problem problem = parse_problem("attention q=1x2x1x1 kv=1x3x1x1 causal");
  Data data(problem, 0);
  data.change(kQ, [](const Sizes&, float) { return 1; });
  for (const int slot : {kK, kV}) data.change(slot, [](const Sizes& at, float) { return at[1]; });
  const auto row =
      reference::Attention(std::get<AttentionProblem>(problem), data.buffers()).forward({0, 0, 0});
  EXPECT_DOUBLE_EQ(row.output[0], std::exp(1) / (1 + std::exp(1)));
  EXPECT_DOUBLE_EQ(row.lse, std::log(1 + std::exp(1)));
}

TEST(Comparison, SeesAWrongCornerAnUnwrittenElementAndAStrayWrite) {
  const Problem problem = parse_problem("matmul m=300 n=300 k=8");
  const int output = MatmulProblem::kOutput;
  Data data(problem, 0);
  EXPECT_FALSE(data.outputs_exactly_written());
  backends()[0].ways(problem)[0].run(data.buffers());
  EXPECT_TRUE(data.outputs_exactly_written());

  data.set(output, {299, 0}, 100);
  reference::Comparison comparison;
  reference::compare(problem, data.buffers(), 1000, comparison);
  EXPECT_TRUE(comparison.sampled);
  EXPECT_GT(comparison.error(), 0.1);

  data.set(output, {300, 0}, 1);
  EXPECT_FALSE(data.outputs_exactly_written());
}

}  // namespace
}  // namespace tw::test
