#include "gpu/tiled_product.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "core/lowering.h"
#include "core/text.h"

namespace tw::gpu {
namespace {

constexpr Index kBandTiles = 8, kLeastSplitSteps = 8;
constexpr Index kNarrowRows = 16;

struct TileShape {
  Index rows, columns;
  double efficiency;  // A smaller tile reads its operands more often for each multiply.
  bool tf32 = false, split = false;
};

ProductArguments& common(TiledProduct& product) {
  return std::visit([](ProductArguments& a) -> ProductArguments& { return a; }, product.arguments);
}

const ProductArguments& common(const TiledProduct& product) {
  return *std::visit([](const ProductArguments& a) { return &a; }, product.arguments);
}

Index outer_count(const TiledProduct& product) {
  Index count = 1;
  for (const BatchAxis& axis : product.outer_batch) count *= axis.size.value;
  return count;
}

std::string fetch_names(const TiledProduct& product) {
  return concat(fetch_name(product.left), "_", fetch_name(product.right));
}

class ProductPlan {
 public:
  ProductPlan(const Device& device, TiledProduct product, const TileShape& tiling,
              Index max_workspace)
      : p_(std::move(product)), grid_(make_grid(device, tiling, max_workspace)) {
    common(p_).split_steps = grid_.split_steps();
  }

  const Grid& grid() const { return grid_; }

  bool suits(const Buffers& buffers) const {
    const ProductArguments& a = common(p_);
    const Address second_left = locate(buffers, p_.gate.second_b_slot, a.left);
    return (p_.left == Fetch::gather ||
            in_chunks(locate(buffers, p_.left_slot, a.left), second_left)) &&
           (p_.right == Fetch::gather || in_chunks(locate(buffers, p_.right_slot, a.right)));
  }

  void run(const Buffers& buffers, const Queue& queue) const {
    std::visit([&](auto arguments) { run_batches(arguments, buffers, queue); }, p_.arguments);
  }

 private:
  static Address locate(const Buffers& buffers, int slot, const Matrix& matrix, Index offset = 0) {
    return address(buffer_at(buffers, slot, static_cast<Index>(matrix.data) + offset));
  }

  void bind_fusions(MatmulArguments& a, const Buffers& buffers) const {
    const auto at = [&](int slot) { return locate(buffers, slot, {}); };
    const Index bytes = size_of(p_.dtype);
    const ProductGate& gate = p_.gate;
    a.gate = gate.step;
    a.second_left = static_cast<Index>(at(gate.second_b_slot) - a.left.data);
    for (int i = 0; i < 2; ++i) {
      a.gate_biases[i] = {at(gate.biases[i].slot), gate.biases[i].stride * bytes};
      a.pre[i] = at(gate.pre_slots[i]);
      a.pre_gradients[i] = at(gate.gradient_slots[i]);
      a.output_in_chunks &= in_chunks(a.pre[i], a.pre_gradients[i]);
    }
    a.column_sums = {at(p_.column_sums.slot), 0, p_.column_sums.stride * bytes};
  }

  template <class Arguments>
  void run_batches(Arguments& a, const Buffers& buffers, const Queue& queue) const {
    const ProductArguments& given = common(p_);
    for (Index outer = 0; outer < outer_count(p_); ++outer) {
      const auto place = [&](int slot, const Matrix& matrix, Index BatchAxis::* stride) {
        Index offset = 0, rest = outer;
        for (const BatchAxis& axis : p_.outer_batch)
          offset += take_digit(rest, axis.size) * (axis.*stride);
        return locate(buffers, slot, matrix, offset);
      };
      a.left.data = place(p_.left_slot, given.left, &BatchAxis::left);
      a.right.data = place(p_.right_slot, given.right, &BatchAxis::right);
      a.bias.data = place(p_.bias_slot, given.bias, &BatchAxis::bias);
      a.addend.data = place(p_.addend_slot, given.addend, &BatchAxis::addend);
      a.output.data = place(p_.output_slot, given.output, &BatchAxis::output);
      a.addend_in_chunks = given.addend_in_chunks && in_chunks(a.addend.data);
      a.output_in_chunks = given.output_in_chunks && in_chunks(a.output.data);
      if constexpr (std::is_same_v<Arguments, MatmulArguments>) bind_fusions(a, buffers);
      grid_.run(a.pass, queue);
    }
  }

  Grid make_grid(const Device& device, const TileShape& tiling, Index max_workspace) {
    ProductArguments& a = common(p_);
    const bool has_ones = p_.column_sums.slot != Slots::kAbsent;
    const Index tiles = cut_into_tiles(a, tiling.rows, tiling.columns, has_ones ? 1 : 0);
    const Index sums = tiling.rows * tiling.columns;
    Index matrices = (a.rows == 0 && !has_ones) || a.columns == 0 ? 0 : a.interleaved.size.value;
    for (const BatchAxis& axis : a.batch) matrices *= axis.size.value;

    const Index terms = min(a.steps, 1) * step_terms(p_.dtype);
    const Index gathered_rows = (p_.left == Fetch::gather ? tiling.rows : 0) +
                                (p_.right == Fetch::gather ? tiling.columns : 0);
    const double result_bytes =
        volume(matrices, a.rows, a.columns, a.fp32_result ? 4 : size_of(p_.dtype),
               p_.addend_slot == Slots::kAbsent ? 1 : 2);
    const Work work{
        .op = p_.op,
        .kernel = concat("tw_", p_.op, "_", tiling.tf32 ? "tf32" : name(p_.dtype), "_", tiling.rows,
                         "_", fetch_names(p_)),
        .dtype = p_.dtype,
        .tiles = matrices * tiles,
        .steps = a.steps,
        .step_flops = 2 * volume(sums, terms),
        .efficiency = tiling.efficiency,
        .partial_bytes = 4 * sums,
        .partial_share = volume(min(a.columns, tiling.columns)) / volume(tiling.columns),
        .slices = sums / kSliceSums,
        .bytes = p_.operand_bytes / volume(outer_count(p_)) + result_bytes,
        .multiplier = tiling.tf32 ? Multiplier::kTf32 : Multiplier::kMatrix,
        .step_gathers = volume(gathered_rows, terms)};
    return {device, work, tiling.split ? useful_splits(device, work, kLeastSplitSteps) : 1,
            max_workspace};
  }

  TiledProduct p_;
  Grid grid_;
};

// Two narrow tiles are about as quick as the smaller square one, and the larger cannot then win.
std::vector<TileShape> tilings(const TiledProduct& product, bool tf32) {
  const bool is_narrow = product.narrow_columns > 0 && common(product).rows <= 2 * kNarrowRows;
  std::vector<TileShape> all;
  for (int reduced = 0; reduced <= (tf32 ? 1 : 0); ++reduced) {
    if (!is_narrow) all.push_back({128, 128, 1, reduced == 1});
    if (is_narrow && reduced == 0) {
      all.push_back(
          {kNarrowRows, product.narrow_columns, product.narrow_columns > 128 ? 0.42 : 0.35});
    }
    all.push_back({64, 64, 0.6, reduced == 1});
  }
  return all;
}

}  // namespace

Fetch fetch_for(const Matrix& operand, Index rows, Index terms, Index bytes) {
  if (runs_in_chunks(terms, operand.column_stride, bytes, operand.row_stride))
    return Fetch::along_terms;
  return runs_in_chunks(rows, operand.row_stride, bytes, operand.column_stride) ? Fetch::along_rows
                                                                                : Fetch::gather;
}

std::string_view fetch_name(Fetch fetch) {
  if (fetch == Fetch::gather) return "gather";
  return fetch == Fetch::along_terms ? "along_terms" : "along_rows";
}

Index cut_into_tiles(ProductArguments& a, Index rows, Index columns, Index extra_row_tiles) {
  const Index row_tiles = ceil_div(a.rows, rows) + extra_row_tiles;
  a.band_tiles = divisor(even_block(row_tiles, kBandTiles));
  a.bands = divisor(ceil_div(row_tiles, a.band_tiles.value));
  a.column_tiles = divisor(ceil_div(a.columns, columns));
  return a.band_tiles.value * a.bands.value * a.column_tiles.value;
}

void TiledProduct::set_batch(std::vector<BatchAxis> axes) {
  ProductArguments& a = common(*this);
  std::erase_if(axes, [](const BatchAxis& axis) { return axis.size.value == 1; });
  std::ranges::stable_sort(axes, std::ranges::greater(),
                           [](const BatchAxis& axis) { return axis.size.value; });
  const auto sharing = std::ranges::find_if(
      axes, [](const BatchAxis& axis) { return std::abs(axis.right) < kCacheLineBytes; });
  if (sharing != axes.end()) {
    a.interleaved = *sharing;
    axes.erase(sharing);
  }
  for (Index i = 0; i < std::ssize(axes); ++i) {
    (i < kBatchAxes ? a.batch[i] : outer_batch.emplace_back()) = axes[i];
  }
}

std::vector<Configuration> tiled_plans(const TiledProduct& fastest, const TiledProduct& any,
                                       const Device& device, const Allowance& allowance) {
  const TiledProduct& best = allowance.plainest ? any : fastest;
  const std::string_view reduced = tf32_precision(device);
  const bool tf32 =
      allowance.tf32 && best.dtype == DType::kF32 && !reduced.empty() && common(best).steps > 0;
  std::vector<Configuration> plans;
  for (TileShape tiling : tilings(best, tf32)) {
    for (const bool split : {false, true}) {
      tiling.split = split;
      const ProductPlan plan(device, best, tiling, allowance.max_workspace);
      if (split && plan.grid().workspace() == 0) continue;
      plans.push_back(configure(concat(tiling.tf32 ? concat(reduced, "_") : "", tiling.rows, "x",
                                       tiling.columns, split ? "_split_" : "_", fetch_names(best)),
                                tiling.tf32 ? reduced : name(precision(device, best.dtype)), plan,
                                ProductPlan(device, any, tiling, allowance.max_workspace)));
      plans.back().seconds *= volume(outer_count(best));
    }
  }
  return plans;
}

}  // namespace tw::gpu
