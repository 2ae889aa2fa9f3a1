// Settings, and how they steer the choice of solver.
#include "select/selection.h"
#include "environment.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "core/error.h"
#include "core/lowering.h"
#include "core/text.h"
#include "select/plan.h"
#include "tuning/similarity.h"

namespace tw::test {
namespace {

constexpr const char* kPointwise = "conv input=8x256x14x14 weight=64x256x1x1";
constexpr const char* kWindowed = "conv input=1x16x14x14 weight=16x16x3x3";

std::string choice(const char* line, const char* setting = "log_level",
                   const char* value = "quiet") {
  Context context;
  context.set("device", "cpu");
  context.set("log_level", "quiet");
  context.set(setting, value);
  const Selection selection = select_solver(parse_problem(line), context);
  return selection.winner() ? std::string(selection.winner()->solver->name) : selection.failure;
}

TEST(Selection, FewRowsTakeTheirOwnPath) {
  EXPECT_EQ(choice("matmul m=16 n=4096 k=4096 layout=nt"), "cpu_few_rows");
  EXPECT_EQ(choice("matmul m=1 n=4096 k=4096"), "cpu_few_rows");
  EXPECT_EQ(choice("matmul m=2048 n=2048 k=2048"), "cpu_tiled");
}

// UBSan sees any size that overflows on the way.
TEST(Selection, DirectPlansLayersThatAreAlmostAllPadding) {
  for (const char* layer :
       {"weight=16x1x3x3 groups=16", "weight=16x8x3x3 groups=2", "weight=16x1x5x5 groups=16"}) {
    for (const char* pad : {"1000000000000x1", "1000000000000x200", "1x1000000000000"}) {
      for (const char* pass :
           {"", "stride=2", "direction=data_gradient stride=2", "bias direction=weight_gradient"}) {
        const std::string line = concat("conv input=1x16x4x20 ", layer, " pad=", pad, " ", pass);
        EXPECT_EQ(choice(line.c_str(), "solver", "direct"), "cpu_direct") << line;
      }
    }
  }
}

TEST(Selection, AForcedSolverRunsOrSaysWhyNot) {
  EXPECT_EQ(choice(kPointwise, "solver", "gemm"), "cpu_gemm");
  EXPECT_EQ(choice(kPointwise, "solver", "cpu_implicit_gemm"), "cpu_implicit_gemm");
  EXPECT_EQ(
      choice(kWindowed, "solver", "gemm"),
      "solver: gemm does not apply: the filter is larger than 1x1, and its windows are not rows");
  EXPECT_EQ(choice("attention q=1x4x1x8", "solver", "gemm"), "cpu_fused");
}

TEST(Selection, DisablingNeverLeavesAProblemWithoutASolver) {
  EXPECT_EQ(choice(kPointwise, "disable", "gemm"), "cpu_implicit_gemm");
  EXPECT_EQ(choice(kWindowed, "disable", "direct,implicit_gemm,gemm,winograd,fft"),
            "cpu_implicit_gemm");
}

TEST(Selection, EachFamilyIsChosenForItsLayersInEveryDirection) {
  const std::pair<const char*, const char*> layers[] = {
      {"input=2x64x32x32 weight=64x64x3x3 pad=1", "cpu_winograd"},
      {"input=1x32x16x16x16 weight=32x32x3x3x3 pad=1", "cpu_winograd"},
      {"input=1x512x9x22x40 weight=512x1x5x5x5 pad=2 groups=512", "cpu_direct"},
      {"input=2x64x56x56 weight=64x1x31x31 pad=15 groups=64", "cpu_fft"},
      {"input=1x16x16000 weight=16x16x255", "cpu_fft"},
      {"input=2x64x32x32 weight=64x64x3x3 stride=2", "cpu_implicit_gemm"}};
  for (const auto& [layer, solver] : layers) {
    for (const char* direction : {"forward", "data_gradient", "weight_gradient"}) {
      const std::string line = concat("conv ", layer, " direction=", direction);
      EXPECT_EQ(choice(line.c_str()), solver) << line;
      EXPECT_EQ(choice(line.c_str(), "max_workspace", "0"), solver) << line;
    }
  }
}

TEST(Selection, SmallFiltersOnNarrowGroupsAreSweptInBands) {
  Context context;
  context.set("device", "cpu");
  for (const char* groups : {"weight=256x1x3x3 groups=256", "weight=256x16x3x3 groups=16"}) {
    const Plan plan(parse_problem(concat("conv input=8x256x28x28 pad=1 stride=2 layout=nhwc ",
                                         "direction=data_gradient ", groups)),
                    context);
    EXPECT_TRUE(plan.configuration().name.ends_with("_bands")) << groups;
  }
}

TEST(Selection, TheWorkspaceDoesNotGrowWithTheVolumeAndShrinksToItsLimit) {
  const auto workspace = [](Index depth, const char* limit) {
    Context context;
    context.set("max_workspace", limit);
    const std::string line =
        concat("conv input=1x32x", depth, "x128x128 weight=32x32x3x3x3 direction=weight_gradient");
    return select_solver(parse_problem(line), context).winner()->configuration->workspace;
  };
  EXPECT_EQ(workspace(128, "256MiB"), workspace(1280, "256MiB"));
  EXPECT_GT(workspace(128, "256MiB"), 500000);
  EXPECT_GT(workspace(128, "500000"), 0);
  EXPECT_LE(workspace(128, "500000"), 500000);
}

TEST(Selection, AStridedDataGradientMultipliesNoInsertedZero) {
  for (const char* layer :
       {"weight=8x8x3x3 stride=2 pad=1", "weight=8x8x4x2 stride=4x3 dilation=2x1"}) {
    const auto conv = std::get<ConvProblem>(
        parse_problem(concat("conv input=1x8x96x96 direction=data_gradient ", layer)));
    double multiplies = 0;
    for (const Correlation& part : Lowering(conv).parts) {
      multiplies += volume(part.phase_count(), part.pixels(), part.filters.size, part.channels.size,
                           part.taps());
    }
    EXPECT_NEAR(2 * multiplies / conv.flops(), 1, 0.05) << layer;
  }
}

TEST(Selection, DilationDoesNotChangeTheEstimate) {
  const auto estimate = [](Index gap, const char* solver) {
    Context context;
    context.set("solver", solver);
    const std::string line =
        concat("conv input=1x512x4096 weight=512x512x3 pad=", gap, " dilation=", gap);
    return select_solver(parse_problem(line), context).winner()->configuration->seconds;
  };
  EXPECT_NEAR(estimate(5, "implicit_gemm") / estimate(1, "implicit_gemm"), 1, 0.05);
  // Winograd gathers each remainder of the dilation apart, which costs a little.
  EXPECT_NEAR(estimate(5, "winograd") / estimate(1, "winograd"), 1, 0.15);
}

TEST(Settings, EachPrintsAValueThatReadsBack) {
  Context context;
  for (const Setting& setting : setting_registry()) {
    const std::string value = setting.print(context.settings());
    context.set(setting.name, value);
    EXPECT_EQ(setting.print(context.settings()), value);
  }
  context.set("max_workspace", " 2 MiB");
  EXPECT_EQ(context.settings().max_workspace, 2 << 20);
}

TEST(Settings, ABadValueIsNamedAndChangesNothing) {
  const std::pair<const char*, const char*> cases[] = {
      {"device", "tpu"},        {"device", "gpu:-1"},      {"solver", "fastest"},
      {"disable", "gemm,fast"}, {"max_workspace", "-1"},   {"max_workspace", "99999999999TiB"},
      {"threads", "two"},       {"threads", "100000"},     {"cpu_isa", "mmx"},
      {"log_level", "loud"},    {"deterministic", "maybe"}};
  for (const auto& [name, value] : cases) {
    Context context;
    const std::string before = find_setting(name).print(context.settings());
    try {
      context.set(name, value);
      ADD_FAILURE() << name << "=" << value << " was accepted";
    } catch (const Error& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with(name)) << error.what();
    }
    EXPECT_EQ(find_setting(name).print(context.settings()), before);
  }
}

TEST(Settings, ACallOverridesTheEnvironment) {
  set_variable("TILEWAVE_THREADS", "7");
  Context context;
  set_variable("TILEWAVE_THREADS", "");
  EXPECT_EQ(context.settings().threads, 7);
  context.set("threads", "2");
  EXPECT_EQ(context.settings().threads, 2);
}

TEST(Similarity, TheWorkMayDifferBySixteenTimesAtMost) {
  const auto outline = [](const char* line) { return tuning::Outline(parse_problem(line)); };
  const auto small = outline("conv input=2x8x16x16 weight=8x8x3x3 pad=1");
  EXPECT_TRUE(small.distance(outline("conv input=2x16x32x32 weight=16x16x3x3 pad=1")));
  EXPECT_FALSE(small.distance(outline("conv input=4x16x32x32 weight=16x16x3x3 pad=1")));
}

}  // namespace
}  // namespace tw::test
