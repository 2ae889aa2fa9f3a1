// What every function of the C API does at the boundary: catch, and read the caller's structs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/error.h"
#include "select/plan.h"
#include "select/report.h"
#include "tilewave/tilewave.h"

struct tw_context : tw::Context {};

struct tw_plan {
  tw::Plan plan;
  std::string record = tw::report(plan.selection());
};

namespace tw::api {

// Keeps the message of the exception being handled, and returns its status.
tw_status current_failure() noexcept;

template <class Body>
tw_status guarded(const Body& body) noexcept {
  try {
    body();
    return TW_OK;
  } catch (...) {
    return current_failure();
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (!pointer) throw invalid(what, ": is null");
  return pointer;
}

// A struct's size when it first shipped.
template <class T>
constexpr size_t kOldestSize = sizeof(T);
template <>
inline constexpr size_t kOldestSize<tw_conv_problem> = offsetof(tw_conv_problem, output_padding);
template <>
inline constexpr size_t kOldestSize<tw_conv_data> = offsetof(tw_conv_data, residual);
template <>
inline constexpr size_t kOldestSize<tw_attention_problem> =
    offsetof(tw_attention_problem, sink_logits);
template <>
inline constexpr size_t kOldestSize<tw_attention_data> = offsetof(tw_attention_data, sink_logits);
template <>
inline constexpr size_t kOldestSize<tw_matmul_problem> = offsetof(tw_matmul_problem, scale_a);
template <>
inline constexpr size_t kOldestSize<tw_matmul_data> = offsetof(tw_matmul_data, scale_a);
template <>
inline constexpr size_t kOldestSize<tw_append_kv_problem> = offsetof(tw_append_kv_problem, k_scale);
template <>
inline constexpr size_t kOldestSize<tw_append_kv_data> = offsetof(tw_append_kv_data, k_scale);

// Reads a struct from a program built with another version's header. Fields that it lacks are
// zero; fields that this version lacks must be.
template <class T>
T read_struct(const T* pointer, std::string_view what) {
  constexpr size_t kLargest = 4096;
  const size_t size = required(pointer, what)->struct_size;
  if (size < kOldestSize<T> || size > kLargest) {
    throw invalid(what, ": struct_size is ", size, "; set it to the struct's sizeof, ", sizeof(T));
  }
  const size_t known = std::min(size, sizeof(T));
  const auto* bytes = reinterpret_cast<const unsigned char*>(pointer);
  if (std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    throw unsupported(what, ": sets a field that is newer than this library");
  }
  T value{};
  std::memcpy(&value, pointer, known);
  return value;
}

void require_unused(int32_t reserved, std::string_view what);
Tensor read_tensor(const tw_tensor* pointer, std::string_view what);
std::optional<Tensor> read_optional_tensor(const tw_tensor* pointer, std::string_view what);
Direction forward_or_backward(int32_t direction);
// Where all of a problem's tensors are. `given` has them by slot.
Location location(std::span<const tw_tensor* const> given, const Operands& operands);
const Plan& plan_for(std::string_view operation, const tw_plan* handle);

}  // namespace tw::api
