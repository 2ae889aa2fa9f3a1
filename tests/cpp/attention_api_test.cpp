// Attention's functions in the shared library.
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>

#include "tilewave/tilewave.hpp"

namespace {

using Floats = std::vector<float>;
using tilewave::Tensor;

TEST(AttentionWrapper, AddsGradientsToWhatIsThere) {
  const Tensor one{TW_F32, {1, 1, 1, 1}}, two{TW_F32, {1, 2, 1, 1}};
  tilewave::Attention attention{.q = one, .k = two, .v = two, .lse = {{TW_F32, {1, 1, 1}}}};
  const Floats q = {0}, k = {1, 3}, v = {2, 6}, arriving = {1};
  Floats output(1), lse(1), of_q(1, 100), of_k(2, 100), of_v(2, 100);
  tw_attention_data data{};
  data.q = q.data();
  data.k = k.data();
  data.v = v.data();
  data.output = output.data();
  data.lse = lse.data();
  tilewave::AttentionPlan(tilewave::Context(), attention).run(data);

  attention.output_gradient = attention.q_gradient = one;
  attention.k_gradient = attention.v_gradient = two;
  attention.direction = TW_BACKWARD;
  attention.accumulate = true;
  data.output_gradient = arriving.data();
  data.q_gradient = of_q.data();
  data.k_gradient = of_k.data();
  data.v_gradient = of_v.data();
  tilewave::AttentionPlan(tilewave::Context(), attention).run(data);
  EXPECT_FLOAT_EQ(of_q[0], 102);
  EXPECT_EQ(of_k, Floats(2, 100));
  EXPECT_FLOAT_EQ(of_v[1], 100.5);
}

TEST(AttentionWrapper, AppendsToPagesAndAttendsToAWindow) {
  const Tensor tokens{TW_F32, {1, 3, 1, 1}}, pages{TW_F32, {2, 2, 1, 1}};
  const Tensor table{TW_I32, {1, 2}}, length{TW_I64, {1}};
  const Floats given = {1, 2, 4}, zeros(3, 0);
  const std::int32_t entries[] = {1, 0};
  const std::int64_t before = 0, after = 3;
  Floats keys(4, NAN), values(4, NAN), output(3);
  const tilewave::AppendKvPlan append(tilewave::Context(),
                                      {tokens, tokens, pages, pages, table, length});
  append.run({0, given.data(), given.data(), keys.data(), values.data(), entries, &before, nullptr,
              nullptr, nullptr, nullptr, nullptr});

  const tilewave::AttentionPlan attend(tilewave::Context(), {.q = tokens,
                                                             .k = pages,
                                                             .v = pages,
                                                             .causal = true,
                                                             .kv_lengths = length,
                                                             .block_table = table,
                                                             .window_left = 1});
  tw_attention_data data{};
  data.q = zeros.data();
  data.k = keys.data();
  data.v = values.data();
  data.output = output.data();
  data.kv_lengths = &after;
  data.block_table = entries;
  attend.run(data);
  EXPECT_EQ(output, (Floats{1, 1.5, 3}));
}

TEST(AttentionWrapper, MergesByTheLses) {
  const tilewave::MergeAttentionPlan plan(tilewave::Context(),
                                          {{TW_F32, {2, 1, 1, 1}}, {TW_F32, {2, 1, 1}}});
  const Floats outs = {1, 5}, lses = {0, std::log(3.0F)};
  Floats output(plan.output().elements());
  tw_merge_attention_data data{};
  data.outs = outs.data();
  data.lses = lses.data();
  data.output = output.data();
  plan.run(data);
  EXPECT_EQ(plan.output().sizes, (tilewave::Sizes{1, 1, 1}));
  EXPECT_FLOAT_EQ(output[0], 4);
}

// Such programs also gave the CPU no workspace, which a split over keys now asks for.
TEST(AttentionWrapper, ServesProgramsBuiltWithTheFirstStructs) {
  const std::int64_t one[] = {1, 1, 1, 16}, many[] = {1, 4096, 1, 16};
  const tw_tensor q{sizeof q, TW_F32, 4, one, nullptr, TW_HOST, 0};
  const tw_tensor k{sizeof k, TW_F32, 4, many, nullptr, TW_HOST, 0};
  tw_attention_problem problem{};
  problem.struct_size = offsetof(tw_attention_problem, sink_logits);
  problem.q = problem.output = &q;
  problem.k = problem.v = &k;
  problem.dropout_p = -1;  // Past the struct's end.
  tw_plan* plan = nullptr;
  ASSERT_EQ(tw_attention_plan(tilewave::Context().handle(), &problem, &plan), TW_OK);
  EXPECT_GT(tw_plan_workspace(plan), 0U);

  const Floats twos(size_t{4096} * 16, 2);
  Floats output(16);
  tw_attention_data data{};
  data.struct_size = offsetof(tw_attention_data, sink_logits);
  data.q = data.k = data.v = data.sink_logits = twos.data();
  data.output = output.data();
  EXPECT_EQ(tw_attention_run(plan, &data, nullptr, nullptr), TW_OK);
  EXPECT_EQ(output, Floats(16, 2));
  tw_plan_destroy(plan);
}

}  // namespace
