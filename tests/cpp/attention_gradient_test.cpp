#include <algorithm>
#include <cfloat>
#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "random_problems.h"
#include "select/plan.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(AttentionGradient);
using enum AttentionProblem::Slot;
using enum RandomProblems::Keys;

std::string backward(const auto&... fields) {
  return concat("attention direction=backward ", fields...);
}

TEST_P(AttentionGradient, RandomCombinationsMatch) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(6, unit);
    for (int i = 0; i < (GetParam().is_gpu ? 10 : 25); ++i) {
      for (const auto storage : {kBatched, kPacked}) {
        expect_matches(GetParam(), random.attention(storage, Direction::kBackward));
      }
    }
  }
}

TEST_P(AttentionGradient, WidthsFromOneTo512Match) {
  for (const Index width : {1, 7, 32, 40, 64, 68, 128, 129, 256, 512}) {
    expect_matches(GetParam(), backward("q=1x37x2x", width, " kv=1x70x1x", width,
                                        " dtype=", kFloatTypes[width % 3]));
  }
  // Only the CPU has buffers that the width could overrun.
  if (!GetParam().is_gpu)
    expect_matches(GetParam(), backward("dtype=bf16 q=1x20x1x", kMaxHeadWidth));
}

TEST_P(AttentionGradient, SequencesOfSeveralBlocksMatch) {
  expect_matches(GetParam(), backward("dtype=f16 q=1x600x2x16 kv=1x700x1x16 causal"));
  expect_matches(GetParam(), backward("q=1x900x1x16 window=100:30 sink_tokens=70 dropout_p=0.1"));
}

TEST_P(AttentionGradient, OnlyPackedSequencesHaveALongest) {
  expect_matches(GetParam(), backward("q=3x2x1x64 kv=3x4200x1x64 max_seqlen_q=1 max_seqlen_k=5"));
}

TEST_P(AttentionGradient, TheBiasIsSummedAlongAnyAxes) {
  const Sizes scores{2, 2, 70, 75};
  for (int summed = 0; summed < 16; ++summed) {
    Sizes sizes = scores;
    for (int axis = 0; axis < 4; ++axis) sizes[axis] = (summed >> axis) % 2 == 1 ? 1 : sizes[axis];
    expect_matches(GetParam(), backward("q=2x70x2x8 kv=2x75x1x8 causal bias lse_gradient "
                                        "sink_logits sink_gradient bias_gradient=",
                                        sizes));
  }
}

TEST_P(AttentionGradient, KeysThatNoQuerySeesGetZero) {
  expect_matches(
      GetParam(), backward("dtype=f16 q=300x1x32 sequences=3"),
      [](Data& data) {
        data.fill(kQueryOffsets, {0, 150, 150, 300});
        data.fill(kKeyOffsets, {0, 100, 200, 300});
      },
      [](const Data& data) {
        for (Index row = 100; row < 200; ++row) {
          EXPECT_EQ(data.get(kKGradient, {row, 0, row % 32}), 0);
          EXPECT_EQ(data.get(kVGradient, {row, 0, row % 32}), 0);
        }
      });
}

TEST_P(AttentionGradient, QueriesThatSeeNoKeyGetZero) {
  const auto first_row_is_zero = [](const Data& data) {
    EXPECT_TRUE(data.outputs_exactly_written());
    EXPECT_EQ(data.get(kQGradient, {0, 0, 0, 3}), 0);
  };
  expect_matches(GetParam(), backward("q=1x9x1x8 kv=1x0x1x8 lse_gradient"), {}, first_row_is_zero);
  expect_matches(GetParam(), backward("q=1x90x1x8 kv=1x5x1x8 causal"), {}, first_row_is_zero);
  const auto hide_first_row = [](Data& data) {
    data.change(kBias, [](const Sizes& at, float x) { return at[2] == 0 ? -INFINITY : x; });
  };
  expect_matches(GetParam(), backward("dtype=f16 q=1x9x1x8 bias bias_gradient lse_gradient"),
                 hide_first_row, first_row_is_zero);
}

TEST_P(AttentionGradient, EmptyProblemsWriteZeros) {
  for (const char* sizes : {"q=1x0x2x8 kv=1x5x2x8", "q=0x3x2x8", "q=0x2x8 kv=5x2x8 sequences=2",
                            "q=1x3x2x0 v=1x3x2x8", "q=1x3x2x8 v=1x3x2x0", "q=1x3x0x8 kv=1x3x1x8"}) {
    expect_matches(GetParam(),
                   backward("sink_logits sink_gradient lse_gradient bias bias_gradient ", sizes));
  }
  expect_matches(GetParam(), backward("q=0x3x2x8 bias bias_gradient=1x2x3x3"));
}

TEST_P(AttentionGradient, ARowOfTheLowestFiniteBiasSharesItsWeight) {
  for (const char* dtype : kFloatTypes) {
    expect_matches(
        GetParam(), backward("q=1x20x1x16 causal bias=f32 dtype=", dtype), [](Data& data) {
          data.change(kBias, [](const Sizes& at, float x) { return at[2] == 9 ? -FLT_MAX : x; });
        });
  }
}

// The score must be rounded as it was for the LSE. Fused with the subtraction, it is off by 1e-3.
TEST_P(AttentionGradient, ALoneKeyHasAllTheWeightAtAVastScore) {
  if (GetParam().is_gpu) return;
  const Problem problem = parse_problem(backward("q=1x64x1x1 kv=1x1x1x1 scale=0.3"));
  for (const Way& way : GetParam().ways(problem)) {
    Data data(problem, 0);
    data.change(kQ, [](const Sizes&, float) { return 1; });
    data.change(kOutputGradient, [](const Sizes&, float) { return 1; });
    data.fill(kK, {123457});
    run_forward_pass(problem, data.buffers());
    way.run(data.buffers());
    EXPECT_FLOAT_EQ(data.get(kVGradient, {0, 0, 0, 0}), 64) << way.name;
  }
}

TEST_P(AttentionGradient, NanQueriesGiveNan) {
  expect_matches(
      GetParam(), backward("dtype=f16 q=1x20x1x16"),
      [](Data& data) { data.change(kQ, [](const Sizes&, float) { return NAN; }); },
      [](const Data& data) { EXPECT_TRUE(std::isnan(data.get(kVGradient, {0, 3, 0, 0}))); });
}

TEST_P(AttentionGradient, EveryRunGivesTheSameBits) {
  const Problem problem =
      parse_problem(backward("q=2x140x2x16 kv=2x150x1x16 causal bias bias_gradient=1x1x140x150 "
                             "sink_logits sink_gradient"));
  for (const Way& way : GetParam().ways(problem)) {
    const Data first(problem, 0), second(problem, 0);
    for (const Data* data : {&first, &second}) {
      run_forward_pass(problem, data->buffers());
      way.run(data->buffers());
    }
    for (int slot = kQGradient; slot <= kSinkGradient; ++slot) {
      EXPECT_TRUE(std::ranges::equal(first.storage(slot), second.storage(slot))) << way.name;
    }
  }
}

}  // namespace
}  // namespace tw::test
