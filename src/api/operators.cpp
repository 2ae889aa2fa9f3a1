// The functions of operators.h. Their structs start with a pointer for each slot, in order.
#include "api/boundary.h"

namespace tw::api {
namespace {

template <class P, class Pointer, class Struct>
auto by_slot(const Struct& given) {
  std::array<Pointer, std::size(P::kNames)> pointers{};
  static_assert(sizeof given.struct_size + sizeof pointers <= sizeof given);
  std::memcpy(&pointers, reinterpret_cast<const char*>(&given) + sizeof given.struct_size,
              sizeof pointers);
  return pointers;
}

template <class P, class Given>
void read_options(P& problem, const Given& given) {
  if constexpr (requires { given.reserved; }) require_unused(given.reserved, "problem");
  if constexpr (requires { given.direction; })
    problem.direction = forward_or_backward(given.direction);
  if constexpr (requires { given.alpha; }) problem.alpha = given.alpha ? *given.alpha : 1;
  if constexpr (requires { given.algorithm; }) {
    if (given.algorithm < TW_LARGEST_VALUES_GREEDY || given.algorithm > TW_UNPACK) {
      throw invalid("algorithm: ", given.algorithm,
                    " is not one of TW_LARGEST_VALUES_GREEDY to TW_UNPACK");
    }
    problem.how = static_cast<Pruning>(given.algorithm);
  }
}

template <class P, class Given>
tw_status make_plan(const tw_context* context, const Given* pointer, tw_plan** plan) {
  return guarded([&] {
    required(context, "context");
    required(plan, "plan");
    const Given given = read_struct(pointer, "problem");
    const auto tensors = by_slot<P, const tw_tensor*>(given);
    P problem;
    for (size_t slot = 0; slot < tensors.size(); ++slot) {
      problem.tensors[slot] = read_optional_tensor(tensors[slot], P::kNames[slot]);
    }
    read_options(problem, given);
    problem.validate();
    *plan = new tw_plan{Plan(problem, *context, location(tensors, problem.operands()))};
  });
}

template <class P, class Data>
tw_status run(const tw_plan* handle, const Data* data, void* workspace, void* stream) {
  return guarded([&] {
    const Plan& plan = plan_for(P::kOp, handle);
    Buffers buffers{};
    std::ranges::copy(by_slot<P, std::byte*>(read_struct(data, "data")), buffers.begin());
    plan.run(buffers, {static_cast<std::byte*>(workspace), stream});
  });
}

}  // namespace
}  // namespace tw::api

tw_status tw_swiglu_plan(const tw_context* context, const tw_swiglu_problem* problem,
                         tw_plan** plan) {
  return tw::api::make_plan<tw::SwigluProblem>(context, problem, plan);
}

tw_status tw_swiglu_run(const tw_plan* plan, const tw_swiglu_data* data, void* workspace,
                        void* stream) {
  return tw::api::run<tw::SwigluProblem>(plan, data, workspace, stream);
}

tw_status tw_scaled_index_add_plan(const tw_context* context,
                                   const tw_scaled_index_add_problem* problem, tw_plan** plan) {
  return tw::api::make_plan<tw::IndexAddProblem>(context, problem, plan);
}

tw_status tw_scaled_index_add_run(const tw_plan* plan, const tw_scaled_index_add_data* data,
                                  void* workspace, void* stream) {
  return tw::api::run<tw::IndexAddProblem>(plan, data, workspace, stream);
}

tw_status tw_index_select_plan(const tw_context* context, const tw_index_select_problem* problem,
                               tw_plan** plan) {
  return tw::api::make_plan<tw::IndexSelectProblem>(context, problem, plan);
}

tw_status tw_index_select_run(const tw_plan* plan, const tw_index_select_data* data,
                              void* workspace, void* stream) {
  return tw::api::run<tw::IndexSelectProblem>(plan, data, workspace, stream);
}

tw_status tw_sparsify24_plan(const tw_context* context, const tw_sparsify24_problem* problem,
                             tw_plan** plan) {
  return tw::api::make_plan<tw::SparsifyProblem>(context, problem, plan);
}

tw_status tw_sparsify24_run(const tw_plan* plan, const tw_sparsify24_data* data, void* workspace,
                            void* stream) {
  return tw::api::run<tw::SparsifyProblem>(plan, data, workspace, stream);
}

tw_status tw_sparse_linear_plan(const tw_context* context, const tw_sparse_linear_problem* problem,
                                tw_plan** plan) {
  return tw::api::make_plan<tw::SparseLinearProblem>(context, problem, plan);
}

tw_status tw_sparse_linear_run(const tw_plan* plan, const tw_sparse_linear_data* data,
                               void* workspace, void* stream) {
  return tw::api::run<tw::SparseLinearProblem>(plan, data, workspace, stream);
}
