// The C API's plans and operations.
#include "api/boundary.h"

namespace tw::api {
namespace {

// Each `inputs` reads all of a problem but its `output`, which the caller may not know yet.

ConvProblem inputs(const tw_conv_problem& given) {
  ConvProblem conv;
  conv.input = read_tensor(given.input, "input");
  conv.weight = read_tensor(given.weight, "weight");
  conv.bias = read_optional_tensor(given.bias, "bias");
  conv.residual = read_optional_tensor(given.residual, "residual");
  conv.groups = given.groups;
  conv.transposed = given.transposed != 0;
  conv.accumulate = given.accumulate != 0;
  if (given.activation < TW_NO_ACTIVATION || given.activation > TW_GELU) {
    throw invalid("activation: ", given.activation, " is not one of TW_NO_ACTIVATION to TW_GELU");
  }
  conv.activation = static_cast<Activation>(given.activation);
  if (given.direction < TW_FORWARD || given.direction > TW_WEIGHT_GRADIENT) {
    throw invalid("direction: ", given.direction,
                  " is not one of TW_FORWARD to TW_WEIGHT_GRADIENT");
  }
  conv.direction = static_cast<Direction>(given.direction);
  for (Index axis = 0; axis < min(conv.input.rank() - 2, 3); ++axis) {
    Window& window = conv.windows.emplace_back();
    if (given.stride) window.stride = given.stride[axis];
    if (given.dilation) window.dilation = given.dilation[axis];
    if (given.pad_before) window.pad_before = given.pad_before[axis];
    if (given.output_padding) window.output_pad = given.output_padding[axis];
    window.pad_after = given.pad_after ? given.pad_after[axis] : window.pad_before;
  }
  return conv;
}

Scaling read_scaling(const tw_tensor* scale, const tw_tensor* tensor_scale, const int64_t* block,
                     std::string_view suffix) {
  return {read_optional_tensor(scale, concat("scale", suffix)),
          read_optional_tensor(tensor_scale, concat("tensor_scale", suffix)),
          block ? Sizes(block, block + 2) : Sizes{0, 0}};
}

MatmulProblem inputs(const tw_matmul_problem& given) {
  MatmulProblem matmul;
  matmul.a = read_tensor(given.a, "a");
  matmul.b = read_tensor(given.b, "b");
  matmul.bias = read_optional_tensor(given.bias, "bias");
  matmul.a_scaling = read_scaling(given.scale_a, given.tensor_scale_a, given.block_a, "_a");
  matmul.b_scaling = read_scaling(given.scale_b, given.tensor_scale_b, given.block_b, "_b");
  matmul.output_scale = read_optional_tensor(given.output_scale, "output_scale");
  matmul.amax = read_optional_tensor(given.amax, "amax");
  return matmul;
}

QuantizeProblem inputs(const tw_quantize_problem& given) {
  QuantizeProblem quantize;
  quantize.input = read_tensor(given.input, "input");
  quantize.scaling = read_scaling(given.scale, given.tensor_scale, given.block, "");
  quantize.transposed = read_optional_tensor(given.transposed, "transposed");
  quantize.transposed_scaling =
      read_scaling(given.scale_transposed, given.tensor_scale_transposed, nullptr, "_transposed");
  quantize.amax = read_optional_tensor(given.amax, "amax");
  quantize.scales_given = given.scales_given != 0;
  quantize.power_of_two = given.power_of_two != 0;
  quantize.stochastic = given.stochastic != 0;
  quantize.hadamard = given.hadamard != 0;
  return quantize;
}

DequantizeProblem inputs(const tw_dequantize_problem& given) {
  return {read_tensor(given.input, "input"),
          {},
          read_scaling(given.scale, given.tensor_scale, given.block, "")};
}

AttentionProblem inputs(const tw_attention_problem& given) {
  AttentionProblem attention;
  attention.q = read_tensor(given.q, "q");
  attention.k = read_tensor(given.k, "k");
  attention.v = read_tensor(given.v, "v");
  attention.bias = read_optional_tensor(given.bias, "bias");
  attention.lse = read_optional_tensor(given.lse, "lse");
  attention.sink_logits = read_optional_tensor(given.sink_logits, "sink_logits");
  attention.alibi_slopes = read_optional_tensor(given.alibi_slopes, "alibi_slopes");
  attention.query_offsets = read_optional_tensor(given.cu_seqlens_q, "cu_seqlens_q");
  attention.key_offsets = read_optional_tensor(given.cu_seqlens_k, "cu_seqlens_k");
  attention.lengths = read_optional_tensor(given.kv_lengths, "kv_lengths");
  attention.block_table = read_optional_tensor(given.block_table, "block_table");
  attention.output_gradient = read_optional_tensor(given.output_gradient, "output_gradient");
  attention.lse_gradient = read_optional_tensor(given.lse_gradient, "lse_gradient");
  attention.q_gradient = read_optional_tensor(given.q_gradient, "q_gradient");
  attention.k_gradient = read_optional_tensor(given.k_gradient, "k_gradient");
  attention.v_gradient = read_optional_tensor(given.v_gradient, "v_gradient");
  attention.bias_gradient = read_optional_tensor(given.bias_gradient, "bias_gradient");
  attention.sink_gradient = read_optional_tensor(given.sink_gradient, "sink_gradient");
  attention.k_scale = read_optional_tensor(given.k_scale, "k_scale");
  attention.v_scale = read_optional_tensor(given.v_scale, "v_scale");
  if (given.scale) attention.given_scale = *given.scale;
  if (given.window_left) attention.window_left = *given.window_left;
  if (given.window_right) attention.window_right = *given.window_right;
  attention.sink_tokens = given.sink_tokens;
  attention.max_queries = given.max_seqlen_q;
  attention.max_keys = given.max_seqlen_k;
  attention.softcap = given.softcap;
  attention.dropout = given.dropout_p;
  attention.direction = forward_or_backward(given.direction);
  attention.accumulate = given.accumulate != 0;
  attention.causal = given.causal != 0;
  if (given.align != TW_ALIGN_BOTTOM_RIGHT && given.align != TW_ALIGN_TOP_LEFT) {
    throw invalid("align: ", given.align, " is not a TW_ALIGN_* value");
  }
  if (given.align == TW_ALIGN_TOP_LEFT) attention.alignment = Alignment::kTopLeft;
  return attention;
}

MergeProblem inputs(const tw_merge_attention_problem& given) {
  require_unused(given.reserved, "problem");
  MergeProblem merge;
  merge.outputs = read_tensor(given.outs, "outs");
  merge.lses = read_tensor(given.lses, "lses");
  merge.lse = read_optional_tensor(given.lse, "lse");
  merge.output_gradient = read_optional_tensor(given.output_gradient, "output_gradient");
  merge.lse_gradient = read_optional_tensor(given.lse_gradient, "lse_gradient");
  merge.outputs_gradient = read_optional_tensor(given.outs_gradient, "outs_gradient");
  merge.lses_gradient = read_optional_tensor(given.lses_gradient, "lses_gradient");
  merge.direction = forward_or_backward(given.direction);
  return merge;
}

AppendProblem inputs(const tw_append_kv_problem& given) {
  require_unused(given.reserved, "problem");
  AppendProblem append;
  append.k = read_tensor(given.k, "k");
  append.v = read_tensor(given.v, "v");
  append.k_pages = read_tensor(given.k_pages, "k_pages");
  append.v_pages = read_tensor(given.v_pages, "v_pages");
  append.block_table = read_optional_tensor(given.block_table, "block_table");
  append.lengths = read_optional_tensor(given.kv_lengths, "kv_lengths");
  append.offsets = read_optional_tensor(given.cu_seqlens, "cu_seqlens");
  append.cos = read_optional_tensor(given.rotary_cos, "rotary_cos");
  append.sin = read_optional_tensor(given.rotary_sin, "rotary_sin");
  append.q = read_optional_tensor(given.q, "q");
  append.rotated_q = read_optional_tensor(given.rotated_q, "rotated_q");
  append.k_scale = read_optional_tensor(given.k_scale, "k_scale");
  append.v_scale = read_optional_tensor(given.v_scale, "v_scale");
  append.interleaved = given.rotary_interleaved != 0;
  return append;
}

void read_output(Tensor& output, const tw_tensor* given) { output = read_tensor(given, "output"); }
void read_output(std::optional<Tensor>& output, const tw_tensor* given) {
  output = read_optional_tensor(given, "output");
}

// Each lists a problem's tensors in the order of its slots.
auto tensors(const tw_conv_problem& p) {
  return std::array{p.input, p.weight, p.bias, p.output, p.residual};
}
auto tensors(const tw_matmul_problem& p) {
  return std::array{p.a,
                    p.b,
                    p.bias,
                    p.output,
                    p.scale_a,
                    p.scale_b,
                    p.tensor_scale_a,
                    p.tensor_scale_b,
                    p.output_scale,
                    p.amax};
}
auto tensors(const tw_quantize_problem& p) {
  return std::array{p.input,
                    p.output,
                    p.scale,
                    p.tensor_scale,
                    p.transposed,
                    p.scale_transposed,
                    p.tensor_scale_transposed,
                    p.amax};
}
auto tensors(const tw_dequantize_problem& p) {
  return std::array{p.input, p.output, p.scale, p.tensor_scale};
}
auto tensors(const tw_attention_problem& p) {
  const tw_tensor* seed = nullptr;  // The caller does not describe it.
  return std::array{p.q,
                    p.k,
                    p.v,
                    p.bias,
                    p.output,
                    p.lse,
                    p.sink_logits,
                    p.alibi_slopes,
                    p.cu_seqlens_q,
                    p.cu_seqlens_k,
                    p.kv_lengths,
                    p.block_table,
                    seed,
                    p.output_gradient,
                    p.lse_gradient,
                    p.q_gradient,
                    p.k_gradient,
                    p.v_gradient,
                    p.bias_gradient,
                    p.sink_gradient,
                    p.k_scale,
                    p.v_scale};
}
auto tensors(const tw_merge_attention_problem& p) {
  return std::array{p.outs,         p.lses,          p.output,       p.lse, p.output_gradient,
                    p.lse_gradient, p.outs_gradient, p.lses_gradient};
}
auto tensors(const tw_append_kv_problem& p) {
  return std::array{p.k,          p.v,          p.k_pages,    p.v_pages,    p.block_table,
                    p.kv_lengths, p.cu_seqlens, p.rotary_cos, p.rotary_sin, p.q,
                    p.rotated_q,  p.k_scale,    p.v_scale};
}

template <class... Pointers>
Buffers slots(Pointers... pointers) {
  return {static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(pointers)))...};
}

Buffers buffers(const ConvProblem& conv, const tw_conv_data& d) {
  if (conv.direction == Direction::kForward)
    return slots(d.input, d.weight, d.bias, d.output, d.residual);
  Buffers given = conv.direction == Direction::kDataGradient
                      ? slots(d.input_gradient, d.weight, nullptr, d.output_gradient)
                      : slots(d.input, d.weight_gradient, d.bias_gradient, d.output_gradient);
  if (conv.accumulate) {
    given[conv.kResidual] = given[conv.result_slot()];
    given[conv.kBiasResidual] = given[conv.kBias];
  }
  return given;
}
Buffers buffers(const MatmulProblem& /*matmul*/, const tw_matmul_data& d) {
  return slots(d.a, d.b, d.bias, d.output, d.scale_a, d.scale_b, d.tensor_scale_a, d.tensor_scale_b,
               d.output_scale, d.amax);
}
Buffers buffers(const QuantizeProblem& quantize, const tw_quantize_data& d) {
  return slots(d.input, d.output, d.scale, d.tensor_scale, d.transposed, d.scale_transposed,
               d.tensor_scale_transposed, d.amax, quantize.seed ? d.seed : nullptr);
}
Buffers buffers(const DequantizeProblem& /*dequantize*/, const tw_dequantize_data& d) {
  return slots(d.input, d.output, d.scale, d.tensor_scale);
}
Buffers buffers(const AttentionProblem& attention, const tw_attention_data& d) {
  return slots(d.q, d.k, d.v, d.bias, d.output, d.lse, d.sink_logits, d.alibi_slopes,
               d.cu_seqlens_q, d.cu_seqlens_k, d.kv_lengths, d.block_table,
               attention.seed ? d.seed : nullptr, d.output_gradient, d.lse_gradient, d.q_gradient,
               d.k_gradient, d.v_gradient, d.bias_gradient, d.sink_gradient, d.k_scale, d.v_scale);
}
Buffers buffers(const MergeProblem& /*merge*/, const tw_merge_attention_data& d) {
  return slots(d.outs, d.lses, d.output, d.lse, d.output_gradient, d.lse_gradient, d.outs_gradient,
               d.lses_gradient);
}
Buffers buffers(const AppendProblem& /*append*/, const tw_append_kv_data& d) {
  return slots(d.k, d.v, d.k_pages, d.v_pages, d.block_table, d.kv_lengths, d.cu_seqlens,
               d.rotary_cos, d.rotary_sin, d.q, d.rotated_q, d.k_scale, d.v_scale);
}

template <class Given>
tw_status output_sizes(const Given* problem, int64_t* sizes) {
  return guarded([&] {
    std::ranges::copy(inputs(read_struct(problem, "problem")).output_sizes(),
                      required(sizes, "sizes"));
  });
}

template <class Given>
tw_status make_plan(const tw_context* context, const Given* pointer, tw_plan** plan) {
  return guarded([&] {
    required(context, "context");
    required(plan, "plan");
    const Given given = read_struct(pointer, "problem");
    auto problem = inputs(given);
    if constexpr (requires { given.output; }) read_output(problem.output, given.output);
    problem.validate();
    const Location where = location(tensors(given), problem.operands());
    *plan = new tw_plan{Plan(std::move(problem), *context, where)};
  });
}

template <class P, class Data>
tw_status run(const tw_plan* handle, const Data* data, void* workspace, void* stream) {
  return guarded([&] {
    const Plan& plan = plan_for(P::kOp, handle);
    plan.run(buffers(std::get<P>(plan.problem()), read_struct(data, "data")),
             {static_cast<std::byte*>(workspace), stream});
  });
}

}  // namespace
}  // namespace tw::api

void tw_plan_destroy(tw_plan* plan) { delete plan; }

size_t tw_plan_workspace(const tw_plan* plan) { return plan ? plan->plan.workspace() : 0; }

int32_t tw_plan_is_provisional(const tw_plan* plan) {
  return plan && plan->plan.selection().provisional ? 1 : 0;
}

const char* tw_plan_record(const tw_plan* plan) { return plan ? plan->record.c_str() : "null"; }

tw_status tw_conv_output_sizes(const tw_conv_problem* problem, int64_t* sizes) {
  return tw::api::output_sizes(problem, sizes);
}

tw_status tw_conv_plan(const tw_context* context, const tw_conv_problem* problem, tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_conv_run(const tw_plan* plan, const tw_conv_data* data, void* workspace,
                      void* stream) {
  return tw::api::run<tw::ConvProblem>(plan, data, workspace, stream);
}

tw_status tw_matmul_output_sizes(const tw_matmul_problem* problem, int64_t* sizes) {
  return tw::api::output_sizes(problem, sizes);
}

tw_status tw_matmul_plan(const tw_context* context, const tw_matmul_problem* problem,
                         tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_matmul_run(const tw_plan* plan, const tw_matmul_data* data, void* workspace,
                        void* stream) {
  return tw::api::run<tw::MatmulProblem>(plan, data, workspace, stream);
}

tw_status tw_quantize_plan(const tw_context* context, const tw_quantize_problem* problem,
                           tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_quantize_run(const tw_plan* plan, const tw_quantize_data* data, void* workspace,
                          void* stream) {
  return tw::api::run<tw::QuantizeProblem>(plan, data, workspace, stream);
}

tw_status tw_dequantize_plan(const tw_context* context, const tw_dequantize_problem* problem,
                             tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_dequantize_run(const tw_plan* plan, const tw_dequantize_data* data, void* workspace,
                            void* stream) {
  return tw::api::run<tw::DequantizeProblem>(plan, data, workspace, stream);
}

tw_status tw_attention_output_sizes(const tw_attention_problem* problem, int64_t* sizes) {
  return tw::api::output_sizes(problem, sizes);
}

tw_status tw_attention_plan(const tw_context* context, const tw_attention_problem* problem,
                            tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_attention_run(const tw_plan* plan, const tw_attention_data* data, void* workspace,
                           void* stream) {
  return tw::api::run<tw::AttentionProblem>(plan, data, workspace, stream);
}

tw_status tw_merge_attention_output_sizes(const tw_merge_attention_problem* problem,
                                          int64_t* sizes) {
  return tw::api::output_sizes(problem, sizes);
}

tw_status tw_merge_attention_plan(const tw_context* context,
                                  const tw_merge_attention_problem* problem, tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_merge_attention_run(const tw_plan* plan, const tw_merge_attention_data* data,
                                 void* workspace, void* stream) {
  return tw::api::run<tw::MergeProblem>(plan, data, workspace, stream);
}

tw_status tw_append_kv_plan(const tw_context* context, const tw_append_kv_problem* problem,
                            tw_plan** plan) {
  return tw::api::make_plan(context, problem, plan);
}

tw_status tw_append_kv_run(const tw_plan* plan, const tw_append_kv_data* data, void* workspace,
                           void* stream) {
  return tw::api::run<tw::AppendProblem>(plan, data, workspace, stream);
}
