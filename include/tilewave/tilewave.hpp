// A thin C++ wrapper of tilewave.h: ownership, and exceptions in place of statuses.
#pragma once

#include <cstdint>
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
};

struct Attention {
  Tensor q{}, k{}, v{};
  std::optional<Tensor> bias{}, output{}, lse{};
  std::optional<double> scale{};
  bool causal = false;
  std::int32_t align = TW_ALIGN_BOTTOM_RIGHT;
};

class Plan {
 public:
  const Tensor& output() const { return output_; }
  size_t workspace() const { return tw_plan_workspace(handle()); }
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

  template <class Problem>
  void create(const Context& context, Problem problem, const std::optional<Tensor>& output,
              Tensor default_output, tw_status (*output_sizes)(const Problem*, std::int64_t*),
              tw_status (*make_plan)(const tw_context*, const Problem*, tw_plan**)) {
    check(output_sizes(&problem, default_output.sizes.data()));
    output_ = output.value_or(std::move(default_output));
    const View view(output_);
    problem.output = view.get();
    tw_plan* plan = nullptr;
    check(make_plan(context.handle(), &problem, &plan));
    handle_.reset(plan);
  }

 private:
  Tensor output_;
  std::unique_ptr<tw_plan, void (*)(tw_plan*)> handle_{nullptr, tw_plan_destroy};
};

class ConvPlan : public Plan {
 public:
  ConvPlan(const Context& context, const Conv& conv) {
    const View input(conv.input), weight(conv.weight), bias(conv.bias), residual(conv.residual);
    const size_t axes = conv.input.sizes.size() > 2 ? conv.input.sizes.size() - 2 : 0;
    tw_conv_problem problem{};
    problem.struct_size = sizeof problem;
    problem.input = input.get();
    problem.weight = weight.get();
    problem.bias = bias.get();
    problem.stride = detail::optional_array(conv.stride, axes, "stride");
    problem.dilation = detail::optional_array(conv.dilation, axes, "dilation");
    problem.pad_before = detail::optional_array(conv.pad_before, axes, "pad_before");
    problem.pad_after = detail::optional_array(conv.pad_after, axes, "pad_after");
    problem.groups = conv.groups;
    problem.output_padding = detail::optional_array(conv.output_padding, axes, "output_padding");
    problem.residual = residual.get();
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

  // For a residual or a gradient. It fills in struct_size.
  void run(tw_conv_data data, void* workspace = nullptr, void* stream = nullptr) const {
    data.struct_size = sizeof data;
    check(tw_conv_run(handle(), &data, workspace, stream));
  }
};

class MatmulPlan : public Plan {
 public:
  MatmulPlan(const Context& context, const Matmul& matmul) {
    const View a(matmul.a), b(matmul.b), bias(matmul.bias);
    tw_matmul_problem problem{};
    problem.struct_size = sizeof problem;
    problem.a = a.get();
    problem.b = b.get();
    problem.bias = bias.get();
    const Tensor& longer = matmul.a.sizes.size() > matmul.b.sizes.size() ? matmul.a : matmul.b;
    create(context, problem, matmul.output, {matmul.a.dtype, longer.sizes, {}, matmul.a.device},
           tw_matmul_output_sizes, tw_matmul_plan);
  }

  void run(const void* a, const void* b, const void* bias, void* output, void* workspace = nullptr,
           void* stream = nullptr) const {
    const tw_matmul_data data{sizeof data, a, b, bias, output};
    check(tw_matmul_run(handle(), &data, workspace, stream));
  }
};

class AttentionPlan : public Plan {
 public:
  AttentionPlan(const Context& context, const Attention& attention) {
    const View q(attention.q), k(attention.k), v(attention.v);
    const View bias(attention.bias), lse(attention.lse);
    tw_attention_problem problem{};
    problem.struct_size = sizeof problem;
    problem.q = q.get();
    problem.k = k.get();
    problem.v = v.get();
    problem.bias = bias.get();
    problem.lse = lse.get();
    problem.scale = attention.scale ? &*attention.scale : nullptr;
    problem.causal = attention.causal ? 1 : 0;
    problem.align = attention.align;
    create(context, problem, attention.output,
           {attention.q.dtype, attention.q.sizes, {}, attention.q.device},
           tw_attention_output_sizes, tw_attention_plan);
  }

  void run(const void* q, const void* k, const void* v, const void* bias, void* output,
           void* lse = nullptr, void* workspace = nullptr, void* stream = nullptr) const {
    const tw_attention_data data{sizeof data, q, k, v, bias, output, lse};
    check(tw_attention_run(handle(), &data, workspace, stream));
  }
};

}  // namespace tilewave
