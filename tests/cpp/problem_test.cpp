// Problems as values: their text, and what validation refuses.
#include <gtest/gtest.h>

#include "core/error.h"
#include "core/problem.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TEST(ProblemText, ReadsBackAsTheSameProblem) {
  RandomProblems random(4);
  for (int i = 0; i < 300; ++i) {
    using enum RandomProblems::Keys;
    const Direction either = i % 2 == 0 ? Direction::kForward : Direction::kBackward;
    for (const std::string& line :
         {random.matmul(), random.conv(), random.attention(), random.attention(kBatched, either),
          random.attention(kPacked, either), random.attention(kPaged, Direction::kForward),
          random.merge(either), random.append()}) {
      const Problem first = parse_problem(line), second = parse_problem(text(first));
      ASSERT_EQ(text(second), text(first)) << line;
      for (size_t slot = 0; slot < kMaxOperands; ++slot) {
        const Tensor *a = operands(first)[slot].tensor, *b = operands(second)[slot].tensor;
        ASSERT_EQ(a == nullptr, b == nullptr) << line;
        ASSERT_TRUE(!a || (a->sizes == b->sizes && a->dtype == b->dtype && a->same_layout(*b)))
            << line;
      }
    }
  }
}

TEST(ProblemText, HasOneSpellingForEachProblem) {
  EXPECT_EQ(text(parse_problem("CONV  Weight=8X4x3x3 input=1x4x5x5 pad=1x1 stride=1 dtype=FP16")),
            "conv dtype=f16 input=1x4x5x5 weight=8x4x3x3 pad=1");
  EXPECT_EQ(text(parse_problem("matmul m=2 n=3 k=4 b_strides=1x4")),
            "matmul dtype=f32 m=2 n=3 k=4 layout=nt");
}

TEST(ProblemText, ConvolutionOutputFollowsPyTorch) {
  const auto output = [](const char* line) {
    return std::get<ConvProblem>(parse_problem(line)).output.sizes;
  };
  EXPECT_EQ(output("conv input=8x3x224x224 weight=64x3x7x7 pad=3 stride=2"),
            (Sizes{8, 64, 112, 112}));
  EXPECT_EQ(output("conv input=1x4x20 weight=6x2x3 groups=2 dilation=3 pad=0:2"),
            (Sizes{1, 6, 16}));
  EXPECT_EQ(output("conv input=1x4x8x8 weight=4x5x4x4 stride=2 pad=1 transposed"),
            (Sizes{1, 5, 16, 16}));
}

TEST(ProblemText, AFaultNamesItsField) {
  const std::pair<const char*, const char*> cases[] = {
      {"matmul m=2 n=3", "k"},
      {"matmul m=-2 n=3 k=4", "m:"},
      {"matmul m=2 n=3 k=4x", "k:"},
      {"matmul m=2 n=3 k=99999999999999999999", "k:"},
      {"matmul m=2 n=3 k=4 colour=red", "colour"},
      {"matmul m=2 m=3 n=3 k=4", "m"},
      {"matmul m=2 n=3 k=4 dtype=f64", "dtype:"},
      {"matmul m=2 n=3 k=4 output_strides=1x1", "output:"},
      {"matmul m=4000000000 n=4000000000 k=1", "output:"},
      {"conv input=1x4x5x5 weight=8x3x3x3", "weight:"},
      {"conv input=1x4x2x2 weight=8x4x3x3", "weight:"},
      {"conv input=1x4x5x5 weight=8x4x3x3 stride=0", "stride:"},
      {"conv input=1x4x5x5 weight=8x4x3x3 pad=-1", "pad"},
      {"conv input=1x4x5x5 weight=8x4x3x3 pad=1x1x1", "pad:"},
      {"conv input=1x4x5x5 weight=8x4x3x3 dilation=9000000000000000000", "dilation"},
      {"conv input=1x4x5x5 weight=8x4x3x3 groups=0", "groups:"},
      {"conv input=1x4x5x5 weight=8x4x3x3 layout=whcn", "layout"},
      {"attention q=1x4x3x8 kv=1x4x2x8", "heads"},
      {"attention q=1x4x2x8 kv=1x4x2x16", "k:"},
      {"attention q=1x4x8", "q:"},
      {"attention q=1x4x2x8 scale=nan", "scale:"},
      {"attention q=1x4x2x5000", "4096"},
      {"attention q=1x4x2x8 window=3", "window:"},
      {"attention q=1x4x2x8 window=-1:0", "window:"},
      {"attention q=1x4x2x8 sequences=2", "q:"},
      {"attention q=4x2x8 sequences=-1", "sequences:"},
      {"attention q=1x4x2x8 kv_lengths=f32", "kv_lengths:"},
      {"attention q=1x4x2x8 pages_each=2 direction=backward", "block_table:"},
      {"attention q=1x4x2x8 bias=bool bias_gradient direction=backward", "bias_gradient:"},
      {"merge_attention outs=2x4x8", "outs:"},
      {"append_kv kv=2x1x2x8 pages=3x4", "k_pages:"},
      {"append_kv kv=2x1x2x8 pages=2x4 rotary=4x5", "rotary_cos:"},
  };
  for (const auto& [line, named] : cases) {
    try {
      parse_problem(line);
      ADD_FAILURE() << line << " was accepted";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(named), std::string::npos)
          << line << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace tw::test
