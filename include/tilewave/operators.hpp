// The C++ wrapper of operators.h. Include tilewave.hpp, of which this is a part.
#pragma once

namespace tilewave {

struct Swiglu {
  std::optional<Tensor> input{}, w1{}, b1{}, w2{}, b2{}, w3{}, b3{}, pre1{}, pre2{}, hidden{},
      output{};
  std::optional<Tensor> output_gradient{}, pre1_gradient{}, pre2_gradient{}, input_gradient{},
      w1_gradient{}, b1_gradient{}, w2_gradient{}, b2_gradient{}, w3_gradient{}, b3_gradient{};
  std::int32_t direction = TW_FORWARD;
};

struct ScaledIndexAdd {
  std::optional<Tensor> input{}, index{}, source{}, scaling{};
  std::optional<Tensor> output_gradient{}, source_gradient{}, scaling_gradient{};
  double alpha = 1;
  std::int32_t direction = TW_FORWARD;
};

struct IndexSelect {
  std::optional<Tensor> source{}, index{}, output{};
  std::optional<Tensor> output_gradient{}, source_gradient{};
  std::int32_t direction = TW_FORWARD;
};

struct Sparsify24 {
  std::optional<Tensor> input{}, mask{}, values{}, positions{}, values_t{}, positions_t{}, dense{};
  std::int32_t algorithm = TW_LARGEST_VALUES_GREEDY;
};

struct SparseLinear {
  std::optional<Tensor> input{}, values{}, positions{}, bias{}, output{};
};

class SwigluPlan : public OperatorPlan<tw_swiglu_data> {
 public:
  SwigluPlan(const Context& context, const Swiglu& p) : OperatorPlan(tw_swiglu_run) {
    Views view;
    const tw_swiglu_problem problem{sizeof problem,
                                    view(p.input),
                                    view(p.w1),
                                    view(p.b1),
                                    view(p.w2),
                                    view(p.b2),
                                    view(p.w3),
                                    view(p.b3),
                                    view(p.pre1),
                                    view(p.pre2),
                                    view(p.hidden),
                                    view(p.output),
                                    view(p.output_gradient),
                                    view(p.pre1_gradient),
                                    view(p.pre2_gradient),
                                    view(p.input_gradient),
                                    view(p.w1_gradient),
                                    view(p.b1_gradient),
                                    view(p.w2_gradient),
                                    view(p.b2_gradient),
                                    view(p.w3_gradient),
                                    view(p.b3_gradient),
                                    p.direction,
                                    0};
    create(context, problem, tw_swiglu_plan);
  }
};

class ScaledIndexAddPlan : public OperatorPlan<tw_scaled_index_add_data> {
 public:
  ScaledIndexAddPlan(const Context& context, const ScaledIndexAdd& p)
      : OperatorPlan(tw_scaled_index_add_run) {
    Views view;
    const tw_scaled_index_add_problem problem{sizeof problem,
                                              view(p.input),
                                              view(p.index),
                                              view(p.source),
                                              view(p.scaling),
                                              view(p.output_gradient),
                                              view(p.source_gradient),
                                              view(p.scaling_gradient),
                                              &p.alpha,
                                              p.direction,
                                              0};
    create(context, problem, tw_scaled_index_add_plan);
  }
};

class IndexSelectPlan : public OperatorPlan<tw_index_select_data> {
 public:
  IndexSelectPlan(const Context& context, const IndexSelect& p)
      : OperatorPlan(tw_index_select_run) {
    Views view;
    const tw_index_select_problem problem{
        sizeof problem,          view(p.source),          view(p.index), view(p.output),
        view(p.output_gradient), view(p.source_gradient), p.direction,   0};
    create(context, problem, tw_index_select_plan);
  }
};

class Sparsify24Plan : public OperatorPlan<tw_sparsify24_data> {
 public:
  Sparsify24Plan(const Context& context, const Sparsify24& p) : OperatorPlan(tw_sparsify24_run) {
    Views view;
    const tw_sparsify24_problem problem{
        sizeof problem,   view(p.input),       view(p.mask),  view(p.values), view(p.positions),
        view(p.values_t), view(p.positions_t), view(p.dense), p.algorithm,    0};
    create(context, problem, tw_sparsify24_plan);
  }
};

class SparseLinearPlan : public OperatorPlan<tw_sparse_linear_data> {
 public:
  SparseLinearPlan(const Context& context, const SparseLinear& p)
      : OperatorPlan(tw_sparse_linear_run) {
    Views view;
    const tw_sparse_linear_problem problem{sizeof problem,    view(p.input), view(p.values),
                                           view(p.positions), view(p.bias),  view(p.output)};
    create(context, problem, tw_sparse_linear_plan);
  }
};

}  // namespace tilewave
