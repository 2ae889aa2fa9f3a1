// Scaled products: which kernels can take a problem, and their arguments.
#include <bit>
#include <numeric>
#include <optional>

#include "core/text.h"
#include "gpu/kernels/scaled_arguments.h"
#include "gpu/plans.h"
#include "gpu/tiled_product.h"

namespace tw::gpu {
namespace {

constexpr Index kLeastSplitSteps = 4;
constexpr Index kLongestSegment = Index{1} << 30, kFp32Segment = 512, kCoarseSegment = 2;

// One kernel, and one orientation of the product.
struct Method {
  DType precision = DType::kF32;  // FP8 is the native kernels, and f32 the gathering one.
  bool transposed = false;
  Index segment_steps = kFp32Segment;

  bool is_native() const { return is_fp8(precision); }
  bool gathers() const { return precision == DType::kF32; }
  Index side() const { return gathers() ? kGatheredTile : kScaledTile; }
  Index terms() const { return gathers() ? step_terms(precision) : kScaledStepTerms; }
};

bool is_e4m3(DType dtype) { return dtype == DType::kE4m3 || dtype == DType::kE4m3Fnuz; }
bool is_fnuz(DType dtype) { return is_fp8(dtype) && format_of(dtype).is_fnuz(); }

// As far as is known: its data may not have been given.
bool lies_in_chunks(const ScaledMatrix& x, Index terms) {
  const Index columns = stored_size(x.codes.dtype, terms);
  return rows_in_chunks(x.codes, columns) && columns << packing_bits(x.codes.dtype) == terms;
}

// An OCP instruction has no code for FNUZ's largest values, but the other way round all will fit.
std::optional<Method> natively(const ScaledProduct& p, bool transposed, const Device& device) {
  const DType left = p.left.codes.dtype, right = p.right.codes.dtype;
  const bool takes_fnuz = device.has("matrix_e4m3fnuz");
  const bool takes_these =
      takes_fnuz || (device.has("matrix_e4m3") && !is_fnuz(left) && !is_fnuz(right));
  const Index block = std::gcd(p.left.block_columns, p.right.block_columns);
  if (!takes_these || !is_e4m3(left) || !is_fp8(right) || block % kScaledStepTerms != 0) return {};
  const bool coarse = device.has("coarse_fp8_sums");
  if (coarse && p.output.dtype == DType::kF32) return {};
  return Method{takes_fnuz ? DType::kE4m3Fnuz : DType::kE4m3, transposed,
                std::gcd(block / kScaledStepTerms, coarse ? kCoarseSegment : kLongestSegment)};
}

// Scales that change along the sum multiply the terms. That must be exact, or else round to no less
// than the output has, and in fp16 only beside an operand that is as limited in range.
bool widens_to(DType dtype, const ScaledMatrix& x, const ScaledMatrix& other, DType output) {
  if (is_float(x.codes.dtype)) return x.codes.dtype == dtype && !x.varies_along_rows();
  if (!x.varies_along_rows()) return true;
  const auto block = static_cast<std::uint64_t>(x.block_columns);
  if (!std::has_single_bit(block) || block < 8) return false;
  if (x.scales.dtype == DType::kE4m3 && x.codes.dtype == DType::kE2m1) return true;
  if (dtype == DType::kF16) {
    return other.codes.dtype == dtype && x.scales.dtype != DType::kE4m3 && output != DType::kF32;
  }
  return x.scales.dtype == DType::kE8m0 || output == DType::kBf16 || is_fp8(output);
}

// fp16 comes first, since it takes fewer instructions to reach.
std::optional<Method> by_widening(const ScaledProduct& p, bool transposed) {
  for (const DType dtype : {DType::kF16, DType::kBf16}) {
    if (widens_to(dtype, p.left, p.right, p.output.dtype) &&
        widens_to(dtype, p.right, p.left, p.output.dtype)) {
      return Method{dtype, transposed, kLongestSegment};
    }
  }
  return {};
}

class ScaledPlan {
 public:
  ScaledPlan(const Device& device, const MatmulProblem& matmul, const Method& method, bool split,
             Index max_workspace)
      : matmul_(matmul), method_(method), grid_(make_grid(device, split, max_workspace)) {
    arguments_.split_steps = grid_.split_steps();
  }

  const Grid& grid() const { return grid_; }

  static bool suits(const Buffers& buffers) {
    return in_chunks(address(buffers[MatmulProblem::kA]), address(buffers[MatmulProblem::kB]));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    for (Index matrix = 0; matrix < matmul_.matrices(); ++matrix) {
      const ScaledProduct p = product(buffers, matrix);
      ScaledArguments a = arguments_;
      bind(p.left, a.left, a.operands[0]);
      bind(p.right, a.right, a.operands[1]);
      a.bias = as_argument(p.bias);
      a.output = as_argument(p.output);
      a.output_in_chunks = runs_in_chunks(p.rows, a.output.row_stride, size_of(p.output.dtype),
                                          a.output.column_stride, a.output.data);
      a.output_scale = address(p.output_scale);
      a.amax = address(p.amax);
      grid_.run(a.pass, queue);
    }
  }

 private:
  ScaledProduct product(const Buffers& buffers, Index matrix) const {
    const ScaledProduct p = matmul_.scaled_product(buffers, matrix);
    return method_.transposed ? p.transposed() : p;
  }

  static void bind(const ScaledMatrix& x, Matrix& codes, ScaledOperand& operand) {
    codes = as_argument(x.codes);
    operand.scales = as_argument(x.scales);
    operand.tensor_scale = address(x.tensor_scale);
  }

  ScaledOperand describe(const ScaledMatrix& x) const {
    const DType dtype = x.codes.dtype;
    const auto chunk_terms =
        static_cast<unsigned>(kChunkBytes / size_of(dtype) << packing_bits(dtype));
    return {.dtype = dtype,
            .scale_dtype = x.scales.dtype,
            .scales = {},
            .block_rows = divisor(x.block_rows),
            .block_terms = divisor(x.block_columns),
            .chunk_bits = std::countr_zero(chunk_terms),
            .folds = x.varies_along_rows() && !method_.is_native(),
            .foreign = is_fnuz(method_.precision) && !is_fnuz(dtype)};
  }

  Grid make_grid(const Device& device, bool split, Index max_workspace) {
    const ScaledProduct p = product({}, 0);
    const Index side = method_.side(), sums = side * side;
    ScaledArguments& a = arguments_;
    a.rows = p.rows;
    a.columns = p.columns;
    a.terms = p.terms;
    a.steps = ceil_div(p.terms, method_.terms());
    a.operands[0] = describe(p.left);
    a.operands[1] = describe(p.right);
    a.segment_steps = divisor(method_.segment_steps);
    a.bias_dtype = p.bias.dtype;
    a.output_dtype = p.output.dtype;

    const std::string_view op = method_.is_native() ? "fp8_matmul" : "scaled_matmul";
    const std::string_view type = !method_.is_native()           ? name(method_.precision)
                                  : is_e4m3(p.right.codes.dtype) ? "e4m3"
                                                                 : "e5m2";
    const auto bytes = [&](const ScaledMatrix& x, Index rows) {
      return volume(rows, stored_size(x.codes.dtype, p.terms), size_of(x.codes.dtype));
    };
    // A store across the output's rows writes a whole line for each element.
    const bool stores_along = p.output.row_stride == size_of(p.output.dtype) || p.rows == 1;
    const Work work{
        .op = op,
        .kernel = concat("tw_", op, "_", type, "_", side),
        .dtype = method_.precision,
        .tiles = cut_into_tiles(a, side, side),
        .steps = a.steps,
        .step_flops = 2 * volume(sums, min(a.steps, 1) * method_.terms()),
        .efficiency = method_.gathers()     ? 0.3
                      : method_.is_native() ? 1
                                            : 0.8,
        .partial_bytes = 4 * sums,
        .partial_share = volume(min(p.columns, side)) / volume(side),
        .slices = sums / (Index{16} * kThreads),
        .bytes = bytes(p.left, p.rows) + bytes(p.right, p.columns) +
                 volume(p.rows, p.columns, size_of(p.output.dtype), stores_along ? 1 : 4),
        .step_gathers = method_.gathers() ? volume(2, side, method_.terms()) : 0};
    return {device, work, split ? useful_splits(device, work, kLeastSplitSteps) : 1, max_workspace};
  }

  MatmulProblem matmul_;
  Method method_;
  ScaledArguments arguments_;
  Grid grid_;
};

std::vector<Method> methods(const MatmulProblem& matmul, const Device& device, bool plainest) {
  const ScaledProduct given = matmul.scaled_product({});
  // The kernels store along their rows, so those should be the output's contiguous axis.
  const bool transposed = std::abs(given.output.row_stride) != size_of(given.output.dtype);
  const ScaledProduct p = transposed ? given.transposed() : given;
  const auto batch_in_chunks = [](const Tensor& t) {
    return std::all_of(t.strides.begin(), t.strides.end() - 2,
                       [&](Index stride) { return in_chunks(stride * size_of(t.dtype)); });
  };
  std::vector<Method> all;
  if (!plainest && lies_in_chunks(p.left, p.terms) && lies_in_chunks(p.right, p.terms) &&
      batch_in_chunks(matmul.a) && batch_in_chunks(matmul.b)) {
    std::optional<Method> native = natively(p, transposed, device);
    if (!native) native = natively(p.transposed(), !transposed, device);
    if (native) all.push_back(*native);
    if (const auto widened = by_widening(p, transposed)) all.push_back(*widened);
  }
  if (all.empty()) all.push_back({.transposed = transposed});
  return all;
}

}  // namespace

std::vector<Configuration> scaled_plans(const MatmulProblem& matmul, const Device& device,
                                        const Allowance& allowance) {
  std::vector<Configuration> plans;
  for (const Method& method : methods(matmul, device, allowance.plainest)) {
    for (const bool split : {false, true}) {
      const ScaledPlan plan(device, matmul, method, split, allowance.max_workspace);
      if (split && plan.grid().workspace() == 0) continue;
      const ScaledPlan any(device, matmul, {.transposed = method.transposed}, split,
                           allowance.max_workspace);
      const char* how = method.gathers() ? "gather" : method.is_native() ? "native" : "widened";
      const std::string name =
          concat(method.side(), "x", method.side(), split ? "_split_" : "_", how);
      Configuration whole = configure(name, method.precision, plan, any);
      whole.seconds *= volume(max(matmul.matrices(), 1));
      if (matmul.amax) whole = chained(name, {clear_amax(device, MatmulProblem::kAmax), whole});
      plans.push_back(std::move(whole));
    }
  }
  return plans;
}

}  // namespace tw::gpu
