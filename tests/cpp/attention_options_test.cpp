// Masks, sinks, dropout, packed sequences and pages, in the forward pass.
#include <cmath>

#include "checks.h"
#include "core/text.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(AttentionOptions);
using enum AttentionProblem::Slot;
using enum RandomProblems::Keys;

TEST_P(AttentionOptions, RandomCombinationsMatch) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(5, unit);
    for (int i = 0; i < (GetParam().is_gpu ? 10 : 30); ++i) {
      for (const auto storage : {kBatched, kPacked, kPaged}) {
        expect_matches(GetParam(), random.attention(storage, Direction::kForward));
      }
    }
  }
}

TEST_P(AttentionOptions, EveryShortLengthIgnoresItsPoisonedPadding) {
  for (const char* dtype : {"f16", "bf16"}) {
    expect_matches(
        GetParam(), concat("attention q=70x3x1x64 kv=70x70x1x64 kv_lengths lse dtype=", dtype),
        [](Data& data) {
          data.change(kLengths, [](const Sizes& at, float) { return at[0] + 1; });
          for (const int slot : {kK, kV}) {
            data.change(slot, [&](const Sizes& at, float) {
              return at[1] > at[0] ? NAN : std::sin(float(slot + at[0] + 7 * at[1] * (at[3] + 1)));
            });
          }
        },
        [](const Data& data) { EXPECT_TRUE(data.outputs_exactly_written()); });
  }
}

TEST_P(AttentionOptions, PackedSequencesWithNoKeysGiveZero) {
  expect_matches(
      GetParam(), "attention dtype=f16 q=6x2x68 kv=4x2x68 sequences=4 lse",
      [](Data& data) {
        data.fill(kQueryOffsets, {0, 1, 3, 4, 6});
        data.fill(kKeyOffsets, {0, 0, 2, 2, 4});
      },
      [](const Data& data) {
        for (const Index row : {0, 3}) EXPECT_EQ(data.get(kOutput, {row, 1, 67}), 0);
      });
}

TEST_P(AttentionOptions, NoRowSeesALaterSinkToken) {
  expect_matches(
      GetParam(), "attention dtype=f16 q=1x40x1x40 causal window=5: sink_tokens=4",
      [](Data& data) { data.change(kV, [](const Sizes& at, float) { return at[1] == at[3]; }); },
      [](const Data& data) {
        for (Index row = 0; row < 40; ++row) {
          for (Index key = 0; key < 40; ++key) {
            EXPECT_EQ(data.get(kOutput, {0, row, 0, key}) > 0,
                      key <= row && (key < 4 || key >= row - 5));
          }
        }
      });
}

TEST_P(AttentionOptions, ASinkLogitAloneIsTheLse) {
  expect_matches(GetParam(), "attention q=1x3x2x8 kv=1x0x2x8 sink_logits lse", {},
                 [](const Data& data) {
                   EXPECT_FLOAT_EQ(data.get(kLse, {0, 1, 2}), data.get(kSinkLogits, {1}));
                 });
  expect_matches(GetParam(), "attention q=1x30x2x8 kv=1x9x2x8 causal sink_logits lse",
                 [](Data& data) { data.fill(kSinkLogits, {-INFINITY, 200}); });
}

TEST_P(AttentionOptions, DecodingOverManyKeysMatches) {
  for (const char* options : {"", " sink_logits", " causal window=700: sink_tokens=4 sink_logits",
                              " alibi_slopes softcap=20 dropout_p=0.2 bias"}) {
    expect_matches(
        GetParam(),
        concat("attention dtype=bf16 q=2x1x8x64 kv=2x2100x2x64 kv_lengths lse", options));
    expect_matches(GetParam(), concat("attention dtype=f16 q=5x4x32 kv=90x48x1x32 sequences=3 "
                                      "pages_each=40 lse",
                                      options));
  }
}

TEST_P(AttentionOptions, PagesOfAnySizeMatch) {
  for (const Index size : {1, 3, 16, 17, 256}) {
    expect_matches(GetParam(),
                   concat("attention dtype=f16 q=90x4x64 sequences=4 causal kv=", 600 / size, "x",
                          size, "x2x64 pages_each=", ceil_div(150, size)));
  }
}

// With values of one and no masks, the output is the share of the weights that is kept.
TEST_P(AttentionOptions, DropoutKeepsItsShareAndRowsDiffer) {
  expect_matches(
      GetParam(), "attention q=2x50x2x8 kv=2x1000x1x8 scale=0 dropout_p=0.25",
      [](Data& data) { data.change(kV, [](const Sizes&, float) { return 0.75F; }); },
      [](const Data& data) {
        double sum = 0, squares = 0;
        for (Index row = 0; row < 200; ++row) {
          const double kept = data.get(kOutput, {row / 100, row % 50, row / 50 % 2, 0});
          sum += kept;
          squares += (kept - 0.75) * (kept - 0.75);
        }
        EXPECT_NEAR(sum / 200, 0.75, 0.004);
        EXPECT_NEAR(squares / 200 / (0.25 * 0.75 / 1000), 1, 0.35);
      });
  expect_matches(GetParam(), "attention q=1x20x1x8 dropout_p=1", {},
                 [](const Data& data) { EXPECT_EQ(data.get(kOutput, {0, 7, 0, 7}), 0); });
}

TEST_P(AttentionOptions, EmptyProblemsRun) {
  for (const char* sizes :
       {"q=0x2x8 kv=0x2x8 sequences=0", "q=0x2x8 kv=5x2x8 sequences=2",
        "q=5x2x8 kv=0x2x8 sequences=2", "q=2x3x2x8 kv=0x4x2x8 pages_each=0",
        "q=2x3x2x8 kv=3x0x2x8 pages_each=2", "q=1x3x2x0 v=1x3x2x8", "q=0x1x2x16 kv=0x4000x2x16"}) {
    expect_matches(GetParam(), concat("attention lse ", sizes));
  }
}

// In the emulator, a launch fails if a kernel reads or writes outside a tensor.
TEST_P(AttentionOptions, BadOffsetsLengthsAndPagesInDeviceMemoryStayInBounds) {
  if (!GetParam().is_gpu) GTEST_SKIP() << "those in host memory are refused";
  const float bad[] = {-1, 1e9F, -2e9F, 40, 3, 0, 71};
  for (const char* line :
       {"attention dtype=f16 q=70x2x64 kv=90x1x64 sequences=3 kv_lengths causal lse bias",
        "attention dtype=f16 q=70x2x64 kv=90x1x64 sequences=3 kv_lengths bias bias_gradient "
        "sink_logits sink_gradient direction=backward",
        "attention dtype=f16 q=7x2x64 kv=9x16x1x64 sequences=3 pages_each=40",
        "append_kv kv=9x2x16 sequences=3 pages=12x4 pages_each=4 rotary=16x8 q=9x2x16"}) {
    const Problem problem = parse_problem(line);
    const Operands all = operands(problem);
    for (const Way& way : GetParam().ways(problem)) {
      for (size_t seed = 0; seed < 6; ++seed) {
        Data data(problem, seed);
        size_t next = seed;
        for (int slot = 0; slot < std::ssize(all); ++slot) {
          if (!all[slot].tensor || !is_integer(all[slot].tensor->dtype)) continue;
          data.change(slot, [&](const Sizes&, float good) {
            next = next * 5 + 3;
            return next % 3 == 0 ? good : bad[next % std::size(bad)];
          });
        }
        EXPECT_NO_THROW(way.run(data.buffers())) << line << ": " << way.name;
      }
    }
  }
}

}  // namespace
}  // namespace tw::test
