// A thin C++ wrapper of tilewave.h: ownership, and exceptions in place of statuses.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tilewave/tilewave.h"

namespace tilewave {

using Sizes = std::vector<std::int64_t>;

class Error : public std::runtime_error {
 public:
  Error(tw_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  tw_status status() const { return status_; }

 private:
  tw_status status_;
};

inline void check(tw_status status) {
  if (status != TW_OK) throw Error(status, tw_last_error());
}

namespace detail {

// Null if there are no values, which the C API reads as the default.
inline const std::int64_t* optional_array(const Sizes& values, size_t count, const char* name) {
  if (values.empty()) return nullptr;
  if (values.size() == count) return values.data();
  throw Error(TW_INVALID_ARGUMENT, std::string(name) + ": " + std::to_string(values.size()) +
                                       " values for " + std::to_string(count) + " axes");
}

}  // namespace detail

struct Tensor {
  tw_dtype dtype = TW_F32;
  Sizes sizes{};
  Sizes strides{};  // Empty means contiguous.
  tw_device device = TW_HOST;

  std::int64_t elements() const {
    std::int64_t count = 1;
    for (const std::int64_t size : sizes) count *= size;
    return count;
  }
};

class Context {
 public:
  Context() {
    tw_context* context = nullptr;
    check(tw_context_create(&context));
    handle_.reset(context);
  }

  void set(const std::string& name, const std::string& value) {
    check(tw_context_set(handle(), name.c_str(), value.c_str()));
  }
  std::string get(const std::string& name) const {
    const char* value = nullptr;
    check(tw_context_get(handle(), name.c_str(), &value));
    return value;
  }
  void set_stream(void* stream) { check(tw_context_set_stream(handle(), stream)); }
  void set_thread_pool(tw_thread_pool_run run, void* pool, int threads) {
    check(tw_context_set_thread_pool(handle(), run, pool, threads));
  }
  tw_context* handle() const { return handle_.get(); }

 private:
  std::unique_ptr<tw_context, void (*)(tw_context*)> handle_{nullptr, tw_context_destroy};
};

// The problems mirror those of tilewave.h. An output that is left out is contiguous.
struct Conv {
  Tensor input{}, weight{};
  std::optional<Tensor> bias{}, output{};
  Sizes stride{}, dilation{}, pad_before{}, pad_after{};
  std::int64_t groups = 1;
  Sizes output_padding{};
  std::optional<Tensor> residual{};
  bool transposed = false;
  std::int32_t activation = TW_NO_ACTIVATION;
  std::int32_t direction = TW_FORWARD;
  bool accumulate = false;
};

struct Matmul {
  Tensor a{}, b{};
  std::optional<Tensor> bias{}, output{};
  std::optional<Tensor> scale_a{}, scale_b{}, tensor_scale_a{}, tensor_scale_b{};
  std::optional<Tensor> output_scale{}, amax{};
  Sizes block_a{}, block_b{};
};

struct Quantize {
  Tensor input{}, output{};
  std::optional<Tensor> scale{}, tensor_scale{};
  std::optional<Tensor> transposed{}, scale_transposed{}, tensor_scale_transposed{}, amax{};
  Sizes block{};
  bool scales_given = false, power_of_two = false, stochastic = false, hadamard = false;
};

struct Dequantize {
  Tensor input{}, output{};
  std::optional<Tensor> scale{}, tensor_scale{};
  Sizes block{};
};

struct Attention {
  Tensor q{}, k{}, v{};
  std::optional<Tensor> bias{}, output{}, lse{};
  std::optional<double> scale{};
  bool causal = false;
  std::int32_t align = TW_ALIGN_BOTTOM_RIGHT;
  std::optional<Tensor> sink_logits{}, alibi_slopes{};
  std::optional<Tensor> cu_seqlens_q{}, cu_seqlens_k{}, kv_lengths{}, block_table{};
  std::optional<Tensor> output_gradient{}, lse_gradient{};
  std::optional<Tensor> q_gradient{}, k_gradient{}, v_gradient{}, bias_gradient{}, sink_gradient{};
  std::optional<std::int64_t> window_left{}, window_right{};
  std::int64_t sink_tokens = 0, max_seqlen_q = 0, max_seqlen_k = 0;
  double softcap = 0, dropout_p = 0;
  std::int32_t direction = TW_FORWARD;
  bool accumulate = false;
  std::optional<Tensor> k_scale{}, v_scale{};
};

struct MergeAttention {
  Tensor outs{}, lses{};
  std::optional<Tensor> output{}, lse{};
  std::optional<Tensor> output_gradient{}, lse_gradient{}, outs_gradient{}, lses_gradient{};
  std::int32_t direction = TW_FORWARD;
};

struct AppendKv {
  Tensor k{}, v{}, k_pages{}, v_pages{};
  std::optional<Tensor> block_table{};
  Tensor kv_lengths{};
  std::optional<Tensor> cu_seqlens{}, rotary_cos{}, rotary_sin{}, q{}, rotated_q{};
  bool rotary_interleaved = false;
  std::optional<Tensor> k_scale{}, v_scale{};
};

class Plan {
 public:
  const Tensor& output() const { return output_; }
  size_t workspace() const { return tw_plan_workspace(handle()); }
  bool is_provisional() const { return tw_plan_is_provisional(handle()) != 0; }
  std::string record() const { return tw_plan_record(handle()); }
  tw_plan* handle() const { return handle_.get(); }

 protected:
  // A tensor's C form, which borrows its arrays.
  class View {
   public:
    explicit View(const Tensor& tensor)
        : tensor_{sizeof(tw_tensor),
                  tensor.dtype,
                  static_cast<std::int32_t>(tensor.sizes.size()),
                  tensor.sizes.data(),
                  detail::optional_array(tensor.strides, tensor.sizes.size(), "strides"),
                  tensor.device,
                  0} {}
    explicit View(const std::optional<Tensor>& tensor) {
      if (tensor) *this = View(*tensor);
    }
    const tw_tensor* get() const { return tensor_.struct_size != 0 ? &tensor_ : nullptr; }

   private:
    tw_tensor tensor_{};
  };

  // Keeps the views that a problem's fields point to.
  class Views {
   public:
    template <class Given>
    const tw_tensor* operator()(const Given& tensor) {
      return views_.emplace_back(tensor).get();
    }

   private:
    std::deque<View> views_;
  };

  template <class Problem>
  void create(const Context& context, const Problem& problem,
              tw_status (*make_plan)(const tw_context*, const Problem*, tw_plan**)) {
    tw_plan* plan = nullptr;
    check(make_plan(context.handle(), &problem, &plan));
    handle_.reset(plan);
  }

  template <class Problem>
  void create(const Context& context, Problem problem, const std::optional<Tensor>& output,
              Tensor default_output, tw_status (*output_sizes)(const Problem*, std::int64_t*),
              tw_status (*make_plan)(const tw_context*, const Problem*, tw_plan**)) {
    check(output_sizes(&problem, default_output.sizes.data()));
    output_ = output.value_or(std::move(default_output));
    const View view(output_);
    problem.output = view.get();
    create(context, problem, make_plan);
  }

 private:
  Tensor output_;
  std::unique_ptr<tw_plan, void (*)(tw_plan*)> handle_{nullptr, tw_plan_destroy};
};

template <class Data>
class OperatorPlan : public Plan {
 public:
  // Takes any of the problem's tensors, and fills in struct_size.
  void run(Data data, void* workspace = nullptr, void* stream = nullptr) const {
    data.struct_size = sizeof data;
    check(run_(handle(), &data, workspace, stream));
  }

 protected:
  using Run = tw_status (*)(const tw_plan*, const Data*, void*, void*);
  explicit OperatorPlan(Run function) : run_(function) {}

 private:
  Run run_;
};

class ConvPlan : public OperatorPlan<tw_conv_data> {
 public:
  ConvPlan(const Context& context, const Conv& conv) : OperatorPlan(tw_conv_run) {
    Views view;
    const size_t axes = conv.input.sizes.size() > 2 ? conv.input.sizes.size() - 2 : 0;
    tw_conv_problem problem{};
    problem.struct_size = sizeof problem;
    problem.input = view(conv.input);
    problem.weight = view(conv.weight);
    problem.bias = view(conv.bias);
    problem.stride = detail::optional_array(conv.stride, axes, "stride");
    problem.dilation = detail::optional_array(conv.dilation, axes, "dilation");
    problem.pad_before = detail::optional_array(conv.pad_before, axes, "pad_before");
    problem.pad_after = detail::optional_array(conv.pad_after, axes, "pad_after");
    problem.groups = conv.groups;
    problem.output_padding = detail::optional_array(conv.output_padding, axes, "output_padding");
    problem.residual = view(conv.residual);
    problem.transposed = conv.transposed ? 1 : 0;
    problem.activation = conv.activation;
    problem.direction = conv.direction;
    problem.accumulate = conv.accumulate ? 1 : 0;
    create(context, problem, conv.output,
           {conv.input.dtype, conv.input.sizes, {}, conv.input.device}, tw_conv_output_sizes,
           tw_conv_plan);
  }

  void run(const void* input, const void* weight, const void* bias, void* output,
           void* workspace = nullptr, void* stream = nullptr) const {
    tw_conv_data data{};
    data.input = input;
    data.weight = weight;
    data.bias = bias;
    data.output = output;
    run(data, workspace, stream);
  }
  using OperatorPlan::run;
};

class MatmulPlan : public OperatorPlan<tw_matmul_data> {
 public:
  MatmulPlan(const Context& context, const Matmul& matmul) : OperatorPlan(tw_matmul_run) {
    Views view;
    tw_matmul_problem problem{};
    problem.struct_size = sizeof problem;
    problem.a = view(matmul.a);
    problem.b = view(matmul.b);
    problem.bias = view(matmul.bias);
    problem.scale_a = view(matmul.scale_a);
    problem.scale_b = view(matmul.scale_b);
    problem.tensor_scale_a = view(matmul.tensor_scale_a);
    problem.tensor_scale_b = view(matmul.tensor_scale_b);
    problem.output_scale = view(matmul.output_scale);
    problem.amax = view(matmul.amax);
    problem.block_a = detail::optional_array(matmul.block_a, 2, "block_a");
    problem.block_b = detail::optional_array(matmul.block_b, 2, "block_b");
    const Tensor& longer = matmul.a.sizes.size() > matmul.b.sizes.size() ? matmul.a : matmul.b;
    const tw_dtype usual = matmul.a.dtype >= TW_E4M3 ? TW_BF16 : matmul.a.dtype;
    create(context, problem, matmul.output, {usual, longer.sizes, {}, matmul.a.device},
           tw_matmul_output_sizes, tw_matmul_plan);
  }

  void run(const void* a, const void* b, const void* bias, void* output, void* workspace = nullptr,
           void* stream = nullptr) const {
    tw_matmul_data data{};
    data.a = a;
    data.b = b;
    data.bias = bias;
    data.output = output;
    run(data, workspace, stream);
  }
  using OperatorPlan::run;
};

class QuantizePlan : public OperatorPlan<tw_quantize_data> {
 public:
  QuantizePlan(const Context& context, const Quantize& quantize) : OperatorPlan(tw_quantize_run) {
    Views view;
    tw_quantize_problem problem{};
    problem.struct_size = sizeof problem;
    problem.input = view(quantize.input);
    problem.output = view(quantize.output);
    problem.scale = view(quantize.scale);
    problem.tensor_scale = view(quantize.tensor_scale);
    problem.transposed = view(quantize.transposed);
    problem.scale_transposed = view(quantize.scale_transposed);
    problem.tensor_scale_transposed = view(quantize.tensor_scale_transposed);
    problem.amax = view(quantize.amax);
    problem.block = detail::optional_array(quantize.block, 2, "block");
    problem.scales_given = quantize.scales_given ? 1 : 0;
    problem.power_of_two = quantize.power_of_two ? 1 : 0;
    problem.stochastic = quantize.stochastic ? 1 : 0;
    problem.hadamard = quantize.hadamard ? 1 : 0;
    create(context, problem, tw_quantize_plan);
  }
};

class DequantizePlan : public OperatorPlan<tw_dequantize_data> {
 public:
  DequantizePlan(const Context& context, const Dequantize& dequantize)
      : OperatorPlan(tw_dequantize_run) {
    Views view;
    tw_dequantize_problem problem{};
    problem.struct_size = sizeof problem;
    problem.input = view(dequantize.input);
    problem.output = view(dequantize.output);
    problem.scale = view(dequantize.scale);
    problem.tensor_scale = view(dequantize.tensor_scale);
    problem.block = detail::optional_array(dequantize.block, 2, "block");
    create(context, problem, tw_dequantize_plan);
  }
};

class AttentionPlan : public OperatorPlan<tw_attention_data> {
 public:
  AttentionPlan(const Context& context, const Attention& attention)
      : OperatorPlan(tw_attention_run) {
    Views view;
    tw_attention_problem problem{};
    problem.struct_size = sizeof problem;
    problem.q = view(attention.q);
    problem.k = view(attention.k);
    problem.v = view(attention.v);
    problem.bias = view(attention.bias);
    problem.lse = view(attention.lse);
    problem.sink_logits = view(attention.sink_logits);
    problem.alibi_slopes = view(attention.alibi_slopes);
    problem.cu_seqlens_q = view(attention.cu_seqlens_q);
    problem.cu_seqlens_k = view(attention.cu_seqlens_k);
    problem.kv_lengths = view(attention.kv_lengths);
    problem.block_table = view(attention.block_table);
    problem.output_gradient = view(attention.output_gradient);
    problem.lse_gradient = view(attention.lse_gradient);
    problem.q_gradient = view(attention.q_gradient);
    problem.k_gradient = view(attention.k_gradient);
    problem.v_gradient = view(attention.v_gradient);
    problem.bias_gradient = view(attention.bias_gradient);
    problem.sink_gradient = view(attention.sink_gradient);
    problem.k_scale = view(attention.k_scale);
    problem.v_scale = view(attention.v_scale);
    problem.scale = attention.scale ? &*attention.scale : nullptr;
    problem.causal = attention.causal ? 1 : 0;
    problem.align = attention.align;
    problem.window_left = attention.window_left ? &*attention.window_left : nullptr;
    problem.window_right = attention.window_right ? &*attention.window_right : nullptr;
    problem.sink_tokens = attention.sink_tokens;
    problem.max_seqlen_q = attention.max_seqlen_q;
    problem.max_seqlen_k = attention.max_seqlen_k;
    problem.softcap = attention.softcap;
    problem.dropout_p = attention.dropout_p;
    problem.direction = attention.direction;
    problem.accumulate = attention.accumulate ? 1 : 0;
    create(context, problem, attention.output,
           {attention.q.dtype, attention.q.sizes, {}, attention.q.device},
           tw_attention_output_sizes, tw_attention_plan);
  }

  void run(const void* q, const void* k, const void* v, const void* bias, void* output,
           void* lse = nullptr, void* workspace = nullptr, void* stream = nullptr) const {
    tw_attention_data data{};
    data.q = q;
    data.k = k;
    data.v = v;
    data.bias = bias;
    data.output = output;
    data.lse = lse;
    run(data, workspace, stream);
  }
  using OperatorPlan::run;
};

class MergeAttentionPlan : public OperatorPlan<tw_merge_attention_data> {
 public:
  MergeAttentionPlan(const Context& context, const MergeAttention& merge)
      : OperatorPlan(tw_merge_attention_run) {
    Views view;
    tw_merge_attention_problem problem{};
    problem.struct_size = sizeof problem;
    problem.outs = view(merge.outs);
    problem.lses = view(merge.lses);
    problem.lse = view(merge.lse);
    problem.output_gradient = view(merge.output_gradient);
    problem.lse_gradient = view(merge.lse_gradient);
    problem.outs_gradient = view(merge.outs_gradient);
    problem.lses_gradient = view(merge.lses_gradient);
    problem.direction = merge.direction;
    if (merge.direction != TW_FORWARD) {
      create(context, problem, tw_merge_attention_plan);
      return;
    }
    const Sizes one_part(merge.outs.sizes.empty() ? 0 : merge.outs.sizes.size() - 1);
    create(context, problem, merge.output, {merge.outs.dtype, one_part, {}, merge.outs.device},
           tw_merge_attention_output_sizes, tw_merge_attention_plan);
  }
};

class AppendKvPlan : public OperatorPlan<tw_append_kv_data> {
 public:
  AppendKvPlan(const Context& context, const AppendKv& append) : OperatorPlan(tw_append_kv_run) {
    Views view;
    tw_append_kv_problem problem{};
    problem.struct_size = sizeof problem;
    problem.k = view(append.k);
    problem.v = view(append.v);
    problem.k_pages = view(append.k_pages);
    problem.v_pages = view(append.v_pages);
    problem.block_table = view(append.block_table);
    problem.kv_lengths = view(append.kv_lengths);
    problem.cu_seqlens = view(append.cu_seqlens);
    problem.rotary_cos = view(append.rotary_cos);
    problem.rotary_sin = view(append.rotary_sin);
    problem.q = view(append.q);
    problem.rotated_q = view(append.rotated_q);
    problem.k_scale = view(append.k_scale);
    problem.v_scale = view(append.v_scale);
    problem.rotary_interleaved = append.rotary_interleaved ? 1 : 0;
    create(context, problem, tw_append_kv_plan);
  }
};

}  // namespace tilewave

#include "tilewave/operators.hpp"
