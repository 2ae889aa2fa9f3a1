// Matmul and convolution: the kernels' arguments, how each operand is fetched, and the tile's size.
#include <algorithm>
#include <utility>

#include "core/product.h"
#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/solvers.h"

namespace tw::gpu {
namespace {

constexpr Index kBandTiles = 8, kLeastSplitSteps = 8;

Index step_terms(DType dtype) { return Index{kStepChunks} * kChunkBytes / size_of(dtype); }

std::string_view fetch_name(Fetch fetch) {
  if (fetch == Fetch::gather) return "gather";
  return fetch == Fetch::along_terms ? "along_terms" : "along_rows";
}

// A problem as the kernels see it, before a tile is chosen.
template <class Arguments>
struct Description {
  std::string_view op;
  DType dtype;
  Arguments arguments{};
  Fetch left = Fetch::gather, right = Fetch::gather;
  int left_slot = 0, right_slot = 0, bias_slot = 0, output_slot = 0;
  std::vector<BatchAxis> outer_batch{};  // The axes that the kernel has no room for.
};

template <class Arguments>
class ProductPlan {
 public:
  ProductPlan(const Device& device, Description<Arguments> description, Index side, bool split)
      : d_(std::move(description)), grid_(make_grid(device, side, split)) {
    d_.arguments.split_steps = grid_.split_steps();
  }

  const Grid& grid() const { return grid_; }

  bool suits(const Buffers& buffers) const {
    return (d_.left == Fetch::gather || in_chunks(address(buffers[d_.left_slot]))) &&
           (d_.right == Fetch::gather || in_chunks(address(buffers[d_.right_slot])));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    Arguments a = d_.arguments;
    a.output_in_chunks &= in_chunks(address(buffers[d_.output_slot]));
    for (Index outer = 0, rest = 0; rest == 0; ++outer) {
      a.left.data = address(buffers[d_.left_slot]);
      a.right.data = address(buffers[d_.right_slot]);
      a.bias.data = address(buffers[d_.bias_slot]);
      a.output.data = address(buffers[d_.output_slot]);
      rest = outer;
      for (const BatchAxis& axis : d_.outer_batch) {
        const Index at = take_digit(rest, axis.size);
        a.left.data += at * axis.left;
        a.right.data += at * axis.right;
        a.bias.data += at * axis.bias;
        a.output.data += at * axis.output;
      }
      if (rest == 0) grid_.run(a.pass, queue);
    }
  }

 private:
  Grid make_grid(const Device& device, Index side, bool split) {
    ProductArguments& a = d_.arguments;
    const Index row_tiles = ceil_div(a.rows, side);
    a.band_tiles = divisor(even_block(row_tiles, kBandTiles));
    a.bands = divisor(ceil_div(row_tiles, a.band_tiles.value));
    a.column_tiles = divisor(ceil_div(a.columns, side));
    Index tiles = a.band_tiles.value * a.bands.value * a.column_tiles.value;
    for (const BatchAxis& axis : a.batch) tiles *= axis.size.value;

    // A smaller tile reads its operands twice as often for each multiply.
    double efficiency = side == 128 ? 1 : 0.6;
    for (const Fetch fetch : {d_.left, d_.right}) efficiency *= fetch == Fetch::gather ? 0.6 : 1;
    const Work work{.op = d_.op,
                    .kernel = concat("tw_", d_.op, "_", name(d_.dtype), "_", side, "_",
                                     fetch_name(d_.left), "_", fetch_name(d_.right)),
                    .dtype = d_.dtype,
                    .tiles = tiles,
                    .steps = a.steps,
                    .step_flops = 2 * volume(side, side, step_terms(d_.dtype)),
                    .efficiency = efficiency,
                    .partial_bytes = 4 * side * side,
                    .partial_share = volume(min(a.columns, side)) / volume(side)};
    return {device, work, split ? useful_splits(device, work, kLeastSplitSteps) : 1};
  }

  Description<Arguments> d_;
  Grid grid_;
};

template <class Arguments>
Offer offer(const Device& device, const Description<Arguments>& best) {
  Description<Arguments> any = best;
  any.left = any.right = Fetch::gather;
  Offer offer;
  for (const Index side : {128, 64}) {
    for (const bool split : {false, true}) {
      const ProductPlan plan(device, best, side, split);
      if (split && plan.grid().workspace() == 0) continue;
      offer.configurations.push_back(
          configure(concat(side, "x", side, split ? "_split_" : "_", fetch_name(best.left), "_",
                           fetch_name(best.right)),
                    precision(device, best.dtype), plan, ProductPlan(device, any, side, split)));
    }
  }
  return offer;
}

// Whether an axis of this size and stride is whole chunks, and the other stride keeps them aligned.
bool runs_in_chunks(Index size, Index stride, Index other_stride, DType dtype) {
  return stride == size_of(dtype) && in_chunks(size * stride, other_stride);
}

// The kernels store along their rows, so those should be the output's contiguous axis.
Offer offer_product(Product p, const Device& device) {
  if (p.m.output == 1 && p.n.output != 1) p = p.transposed();
  const Index bytes = size_of(p.dtype);
  Description<ProductArguments> d{.op = MatmulProblem::kOp,
                                  .dtype = p.dtype,
                                  .left_slot = p.b_slot,
                                  .right_slot = p.a_slot,
                                  .bias_slot = p.bias_slot,
                                  .output_slot = p.output_slot};
  ProductArguments& a = d.arguments;
  a.rows = p.n.size;
  a.columns = p.m.size;
  a.terms = p.k.size;
  a.steps = ceil_div(a.terms, step_terms(p.dtype));
  a.left = {0, p.n.b * bytes, p.k.b * bytes};
  a.right = {0, p.m.a * bytes, p.k.a * bytes};
  a.bias = {0, p.n.bias * bytes, p.m.bias * bytes};
  a.output = {0, p.n.output * bytes, p.m.output * bytes};
  a.output_in_chunks = runs_in_chunks(a.rows, a.output.row_stride, a.output.column_stride, p.dtype);

  const auto fetch = [&](const Matrix& matrix, Index rows) {
    if (runs_in_chunks(a.terms, matrix.column_stride, matrix.row_stride, p.dtype))
      return Fetch::along_terms;
    return runs_in_chunks(rows, matrix.row_stride, matrix.column_stride, p.dtype)
               ? Fetch::along_rows
               : Fetch::gather;
  };
  d.left = fetch(a.left, a.rows);
  d.right = fetch(a.right, a.columns);
  bool gathers = d.left == Fetch::gather || d.right == Fetch::gather;

  std::ranges::stable_sort(p.batch, std::ranges::greater(), &ProductAxis::size);
  for (Index i = 0; i < std::ssize(p.batch); ++i) {
    const ProductAxis& given = p.batch[i];
    const BatchAxis axis{divisor(given.size), given.b * bytes, given.a * bytes, given.bias * bytes,
                         given.output * bytes};
    (i < kBatchAxes ? a.batch[i] : d.outer_batch.emplace_back()) = axis;
    gathers |= !in_chunks(axis.left, axis.right);
    a.output_in_chunks &= in_chunks(axis.output);
  }
  if (gathers) d.left = d.right = Fetch::gather;
  return offer(device, d);
}

// Fills in what the offsets gain as each axis moves on a tap and those inside it start again.
// Unsigned, since offsets in the padding may wrap.
void set_carries(ConvArguments& a, Index step_channels) {
  Address input_back = 0, weight_back = 0;
  for (int i = 2; i >= 0; --i) {
    WindowAxis& axis = a.axes[i];
    const Address input_step = static_cast<Address>(axis.dilation) * axis.input_stride;
    axis.carry = {input_step - input_back, axis.weight_stride - weight_back};
    input_back += (axis.taps.value - 1) * input_step;
    weight_back += (axis.taps.value - 1) * axis.weight_stride;
  }
  a.channel_carry = {static_cast<Address>(step_channels) * a.right.column_stride - input_back,
                     static_cast<Address>(step_channels) * a.left.column_stride - weight_back};
}

bool is_plain_forward(const ConvProblem& conv) {
  return conv.direction == Direction::kForward && !conv.transposed && !conv.residual &&
         conv.activation == Activation::kNone;
}

}  // namespace

Offer tiled_matmul(const MatmulProblem& matmul, const Device& device,
                   const Allowance& /*allowance*/) {
  return offer_product(Product::of(matmul), device);
}

Offer gemm_conv(const ConvProblem& conv, const Device& device, const Allowance& /*allowance*/) {
  if (!is_plain_forward(conv)) return Offer::refuse("runs the plain forward pass only");
  const Lowering lowering(conv);
  if (auto reason = why_not_a_product(lowering); !reason.empty()) return Offer::refuse(reason);
  return offer_product(Product::of(lowering.parts[0], lowering.slots), device);
}

Offer implicit_gemm_conv(const ConvProblem& conv, const Device& device,
                         const Allowance& /*allowance*/) {
  if (!is_plain_forward(conv)) return Offer::refuse("runs the plain forward pass only");
  const DType dtype = conv.dtype();
  Description<ConvArguments> d{.op = conv.kOp,
                               .dtype = dtype,
                               .left_slot = conv.kWeight,
                               .right_slot = conv.kInput,
                               .bias_slot = conv.kBias,
                               .output_slot = conv.kOutput};
  ConvArguments& a = d.arguments;
  a.rows = conv.group_outputs();
  a.columns = conv.batch();
  a.terms = conv.group_inputs();
  a.steps = ceil_div(a.terms, step_terms(dtype));
  a.left = {0, conv.weight.byte_stride(0), conv.weight.byte_stride(1)};
  a.right = {0, conv.input.byte_stride(0), conv.input.byte_stride(1)};
  a.bias = {0, conv.bias ? conv.bias->byte_stride(0) : 0, 0};
  a.output = {0, conv.output.byte_stride(1), conv.output.byte_stride(0)};
  a.batch[0] = {divisor(conv.groups), a.rows * a.left.row_stride, a.terms * a.right.column_stride,
                a.rows * a.bias.row_stride, a.rows * a.output.row_stride};

  bool weight_in_chunks = runs_in_chunks(a.terms, a.left.column_stride, a.left.row_stride, dtype);
  bool input_in_chunks = runs_in_chunks(a.terms, a.right.column_stride, a.right.row_stride, dtype);
  a.output_in_chunks = runs_in_chunks(a.rows, a.output.row_stride, a.output.column_stride, dtype);
  const Correlation nest = Lowering(conv).parts[0];
  for (int i = 0; i < 3; ++i) {
    const SlidingAxis& given = nest.axes[i + 1];
    const Index dilation = given.taps.size > 1 ? given.dilation : 0;
    const WindowAxis& axis = a.axes[i] = {.outputs = divisor(given.outputs.size),
                                          .taps = divisor(given.taps.size),
                                          .inputs = given.inputs,
                                          .stride = given.stride,
                                          .dilation = dilation,
                                          .reach = (given.taps.size - 1) * dilation,
                                          .pad = -given.first_input,
                                          .input_stride = given.input_stride,
                                          .weight_stride = given.taps.step.weight,
                                          .output_stride = given.outputs.step.output};
    a.columns *= given.outputs.size;
    a.steps *= given.taps.size;
    weight_in_chunks &= in_chunks(axis.weight_stride);
    input_in_chunks &= in_chunks(axis.input_stride) &&
                       max(given.inputs - given.first_input, given.range()) <= INT32_MAX;
    a.output_in_chunks &= in_chunks(axis.output_stride);
  }
  set_carries(a, step_terms(dtype));
  if (input_in_chunks) d.right = Fetch::along_terms;
  if (input_in_chunks && weight_in_chunks) d.left = Fetch::along_terms;
  return offer(device, d);
}

}  // namespace tw::gpu
