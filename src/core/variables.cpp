#include "core/variables.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"

namespace tw {
namespace {

using Text = std::string_view;
using Value = std::optional<std::string>;

// MIOpen reads whole numbers as C does: 0x starts a hexadecimal one, and 0 an octal one.
Value as_in_c(Text value, Text /*setting*/) {
  const std::string word = lower(value);
  const bool hexadecimal = word.starts_with("0x");
  const int base = hexadecimal ? 16 : word.starts_with('0') ? 8 : 10;
  const char* end = word.data() + word.size();
  Index number = 0;
  const auto [stop, status] =
      std::from_chars(word.data() + (hexadecimal ? 2 : 0), end, number, base);
  return status == std::errc() && stop == end ? as_text(number) : word;
}

Value as_switch(Text value, Text setting) { return parse_switch(value, setting) ? "on" : "off"; }

// Launchers export 0 as the default, which must not cancel a request made elsewhere.
Value only_on(Text value, Text setting) {
  return parse_switch(value, setting) ? Value("on") : Value();
}

Value to_standard_error(Text value, Text setting) {
  return parse_switch(value, setting) ? Value("/dev/stderr") : Value();
}

constexpr std::array<Text, 5> kFamilies = {"direct", "gemm", "implicit_gemm", "winograd", "fft"};

template <size_t Family>
Value family_switch(Text value, Text /*setting*/) {
  return parse_switch(value, kFamilies[Family]) ? Value() : Value(kFamilies[Family]);
}

Value as_log_level(Text value, Text setting) {
  constexpr std::array kLevels = {"", "quiet", "error", "error", "warning", "info", "info", "info"};
  const std::string number = *as_in_c(value, setting);
  if (number.size() != 1 || number[0] < '0' || number[0] > '7') {
    throw invalid(setting, ": ", quote(value), " is not one of MIOpen's levels, 0 to 7");
  }
  return number == "0" ? Value() : Value(kLevels[number[0] - '0']);
}

constexpr Alias kAliases[] = {
    {"MIOPEN_FIND_MODE", "find_mode", as_in_c},
    {"MIOPEN_FIND_ENFORCE", "find_enforce", as_in_c},
    {"MIOPEN_SEARCH_CUTOFF", "search_cutoff", as_switch},
    {"MIOPEN_DEBUG_CONV_DIRECT", "disable", family_switch<0>},
    {"MIOPEN_DEBUG_CONV_GEMM", "disable", family_switch<1>},
    {"MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", "disable", family_switch<2>},
    {"MIOPEN_DEBUG_CONV_WINOGRAD", "disable", family_switch<3>},
    {"MIOPEN_DEBUG_CONV_FFT", "disable", family_switch<4>},
    {"MIOPEN_DEBUG_CONV_IMMED_FALLBACK", "guess", as_switch},
    {"MIOPEN_DEBUG_ENABLE_AI_IMMED_MODE_FALLBACK", "guess_from_similar", as_switch},
    {"MIOPEN_DEBUG_FORCE_IMMED_MODE_FALLBACK", "force_guess", as_switch},
    {"MIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC", "deterministic", only_on},
    {"MIOPEN_TF32_OVERRIDE", "allow_tf32", as_switch},
    {"MIOPEN_CONVOLUTION_MAX_WORKSPACE", "max_workspace", as_in_c},
    {"MIOPEN_LOG_LEVEL", "log_level", as_log_level},
    {"MIOPEN_ENABLE_LOGGING_CMD", "log_problems", to_standard_error},
};

// The first match counts.
constexpr ForeignVariables kForeign[] = {
    {"MIOPEN_DEBUG_ENABLE", "", "MIOpen's switch is MIOPEN_ENABLE_LOGGING"},
    {"PYTORCH_ROCM_USE_ROCBLAS PYTORCH_HIPBLASLT_DISABLE", "",
     "PyTorch's switch is TORCH_BLAS_PREFER_HIPBLASLT"},
    {"PYTORCH_TUNABLEOP_CACHE_DIR", "", "PyTorch's variable is PYTORCH_TUNABLEOP_FILENAME"},
    {"XFORMERS_DISABLED_OPERATORS", "", "pass op= to memory_efficient_attention instead"},
    {"MIOPEN_USER_DB_PATH MIOPEN_SYSTEM_DB_PATH MIOPEN_CUSTOM_CACHE_DIR", "MIOpen",
     "its own files, which Tilewave never touches; see db_path"},
    {"MIOPEN_DEBUG_CONV_* MIOPEN_DEBUG_GROUP_CONV_* MIOPEN_DEBUG_AMD_* MIOPEN_DEBUG_ATTN_* "
     "MIOPEN_DEBUG_CK_* MIOPEN_DEBUG_OPENCL_* MIOPEN_DEBUG_GCN_ASM_KERNELS "
     "MIOPEN_DEBUG_HIP_KERNELS MIOPEN_DEBUG_FIND_ONLY_SOLVER MIOPEN_GEMM_ENFORCE_BACKEND",
     "MIOpen", "they choose among its own kernels; see disable and solver"},
    {"MIOPEN_ENABLE_LOGGING MIOPEN_ENABLE_LOGGING_*", "MIOpen", "its own log; see log_level"},
    {"MIOPEN_TUNING_TIME_MS_MAX MIOPEN_VERIFY_TOLERANCE_PCT MIOPEN_SEARCH_* MIOPEN_NAIVE_*",
     "MIOpen", "its own search; see tune_seconds"},
    {"ROCBLAS_*", "rocBLAS", "Tilewave calls no BLAS"},
    {"HIPBLASLT_*", "hipBLASLt", "Tilewave calls no BLAS"},
    {"PYTORCH_TUNABLEOP_* PYTORCH_MIOPEN_* TORCH_BLAS_PREFER_HIPBLASLT", "PyTorch",
     "they steer its own operations"},
};

}  // namespace

std::span<const Alias> aliases() { return kAliases; }
std::span<const ForeignVariables> foreign_variables() { return kForeign; }

const Alias* find_alias(std::string_view variable) {
  const auto* found = std::ranges::find(kAliases, variable, &Alias::variable);
  return found == std::end(kAliases) ? nullptr : found;
}

const ForeignVariables* find_foreign(std::string_view variable) {
  if (find_alias(variable)) return nullptr;
  const auto matches = [&](Text name) {
    return name.ends_with('*') ? variable.starts_with(name.substr(0, name.size() - 1))
                               : variable == name;
  };
  for (const ForeignVariables& entry : kForeign) {
    if (std::ranges::any_of(words(entry.names), matches)) return &entry;
  }
  return nullptr;
}

}  // namespace tw
