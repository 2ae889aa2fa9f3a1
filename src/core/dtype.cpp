#include "core/dtype.h"

#include <utility>

#include "core/error.h"

namespace tw {
namespace {

// A type's first entry is the name that it prints with.
constexpr std::pair<std::string_view, DType> kNames[] = {
    {"f32", DType::kF32},           {"fp32", DType::kF32},
    {"float32", DType::kF32},       {"f16", DType::kF16},
    {"fp16", DType::kF16},          {"float16", DType::kF16},
    {"bf16", DType::kBf16},         {"bfloat16", DType::kBf16},
    {"bool", DType::kBool},         {"i8", DType::kI8},
    {"int8", DType::kI8},           {"e4m3", DType::kE4m3},
    {"fp8", DType::kE4m3},          {"i32", DType::kI32},
    {"int32", DType::kI32},         {"i64", DType::kI64},
    {"int64", DType::kI64},         {"e5m2", DType::kE5m2},
    {"bf8", DType::kE5m2},          {"e4m3fn", DType::kE4m3},
    {"e4m3fnuz", DType::kE4m3Fnuz}, {"e5m2fnuz", DType::kE5m2Fnuz},
    {"e2m1", DType::kE2m1},         {"fp4", DType::kE2m1},
    {"e8m0", DType::kE8m0},
};

}  // namespace

std::string_view name(DType dtype) {
  for (const auto& [spelling, type] : kNames) {
    if (type == dtype) return spelling;
  }
  return "unknown";
}

DType parse_dtype(std::string_view text, std::string_view what) {
  const std::string word = lower(text);
  for (const auto& [spelling, type] : kNames) {
    if (spelling == word) return type;
  }
  throw invalid(what, ": ", quote(text),
                " is not an element type; use f32, f16 or bf16, or a narrow one such as e4m3");
}

}  // namespace tw
