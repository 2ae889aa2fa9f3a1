#include "api/boundary.h"

#include <cstdio>
#include <new>

namespace tw::api {
namespace {

// A fixed buffer, since the failure to report may be that memory has run out.
thread_local char last_error[1024];

tw_status fail(tw_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

}  // namespace

tw_status current_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    if (error.fault() == Fault::kInvalid) return fail(TW_INVALID_ARGUMENT, error.what());
    if (error.fault() == Fault::kUnsupported) return fail(TW_UNSUPPORTED, error.what());
    if (error.fault() == Fault::kDevice) return fail(TW_DEVICE_ERROR, error.what());
    return fail(TW_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return fail(TW_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(TW_INTERNAL_ERROR, error.what());
  } catch (...) {
    return fail(TW_INTERNAL_ERROR, "unknown exception");
  }
}

void require_unused(int32_t reserved, std::string_view what) {
  if (reserved != 0) throw unsupported(what, ": sets a field that is newer than this library");
}

Tensor read_tensor(const tw_tensor* pointer, std::string_view what) {
  static_assert(DType(TW_F32) == DType::kF32 && DType(TW_F16) == DType::kF16 &&
                DType(TW_BF16) == DType::kBf16 && DType(TW_BOOL) == DType::kBool &&
                DType(TW_I32) == DType::kI32 && DType(TW_I64) == DType::kI64 &&
                DType(TW_E4M3) == DType::kE4m3 && DType(TW_E5M2) == DType::kE5m2 &&
                DType(TW_E4M3_FNUZ) == DType::kE4m3Fnuz &&
                DType(TW_E5M2_FNUZ) == DType::kE5m2Fnuz && DType(TW_E2M1) == DType::kE2m1 &&
                DType(TW_E8M0) == DType::kE8m0);
  const tw_tensor given = read_struct(pointer, what);
  if (given.dtype < TW_F32 || given.dtype > TW_E8M0) {
    throw invalid(what, ": dtype ", given.dtype, " is not a tw_dtype");
  }
  if (given.rank < 0 || given.rank > kMaxRank) {
    throw invalid(what, ": rank ", given.rank, " is not between 0 and ", kMaxRank);
  }
  if (given.device < TW_HOST)
    throw invalid(what, ": device ", given.device, " is neither TW_HOST nor a TW_GPU");
  require_unused(given.reserved, what);
  if (given.rank > 0 && !given.sizes) throw invalid(what, ": sizes is null");
  Tensor tensor =
      Tensor::contiguous(DType(given.dtype), {given.sizes, given.sizes + given.rank}, what);
  if (given.strides) tensor.strides.assign(given.strides, given.strides + given.rank);
  return tensor;
}

std::optional<Tensor> read_optional_tensor(const tw_tensor* pointer, std::string_view what) {
  return pointer ? std::optional(read_tensor(pointer, what)) : std::nullopt;
}

Direction forward_or_backward(int32_t direction) {
  if (direction == TW_FORWARD || direction == TW_BACKWARD) return static_cast<Direction>(direction);
  throw invalid("direction: ", direction, " is neither TW_FORWARD nor TW_BACKWARD");
}

Location location(std::span<const tw_tensor* const> given, const Operands& operands) {
  const auto device = [&](size_t slot) {
    return read_struct(given[slot], operands[slot].name).device;
  };
  const auto place = [&](size_t slot) {
    return device(slot) == TW_HOST ? concat("the host") : concat("gpu:", device(slot) - 1);
  };
  size_t first = 0;
  while (!given[first]) ++first;
  for (size_t slot = first; slot < given.size(); ++slot) {
    if (!given[slot] || device(slot) == device(first)) continue;
    throw invalid(operands[slot].name, ": is on ", place(slot), ", but ", operands[first].name,
                  " is on ", place(first));
  }
  return device(first) == TW_HOST ? Location() : Location(device(first) - 1);
}

const Plan& plan_for(std::string_view operation, const tw_plan* handle) {
  const Plan& plan = required(handle, "plan")->plan;
  if (op(plan.problem()) != operation)
    throw invalid("plan: is for ", op(plan.problem()), ", not ", operation);
  return plan;
}

}  // namespace tw::api

const char* tw_last_error() { return tw::api::last_error; }

int32_t tw_version() { return TW_VERSION; }
