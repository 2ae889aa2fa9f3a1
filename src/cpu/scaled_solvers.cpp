// Scaled products. They run on the kernels of the others, which convert as they load.
#include <bit>

#include "core/text.h"
#include "cpu/solvers.h"

namespace tw::cpu {
namespace {

constexpr double kTaskCycles = 600;
// For each element that is converted: as it is multiplied, into rows, or into strips.
constexpr double kDotCycles = 0.25, kRowCycles = 0.4, kStripCycles = 0.9;

void run_task(const ScaledProduct& p, Kernel<MatmulTask> kernel, Interval rows, Interval columns,
              SharedPeak& amax, std::byte* scratch) {
  const Scales a_scales = Scales::of(p.left, rows.begin);
  const Scales b_scales = Scales::of(p.right, columns.begin);
  Rescaling rescaling{p.output_scale ? inverse_scale(read_unaligned<float>(p.output_scale)) : 1};
  const bool rescales = p.output_scale || p.amax || is_fp8(p.output.dtype);
  const Result all{
      .output = p.output, .bias = p.bias.source(), .rescaling = rescales ? &rescaling : nullptr};
  kernel({.rows = rows.size(),
          .columns = columns.size(),
          .depth = p.terms,
          .a = p.left.codes.from(rows.begin, 0).source(),
          .b = p.right.codes.from(columns.begin, 0).transposed().source(),
          .result = all.from(rows.begin, columns.begin),
          .a_scales = &a_scales,
          .b_scales = &b_scales},
         scratch);
  amax.raise(rescaling.peak);
}

class Oriented {
 public:
  Oriented(const MatmulProblem& matmul, bool transposed, const Device& device)
      : matmul_(matmul),
        transposed_(transposed),
        p_(product(matmul, transposed, {}, 0)),
        device_(device),
        kernels_(*device.kernels) {}

  void add_tiled(Offer& offer) const {
    const double copies = volume(ceil_div(p_.columns, kBlockColumns), p_.rows, kRowCycles) +
                          volume(ceil_div(p_.rows, kBlockRows), p_.columns, kStripCycles);
    add(offer, "packed", kernels_.matmul, kTileRows,
        device_.tile_cycles(p_.rows, p_.columns) + copies, p_.output.column_stride);
  }

  void add_few_rows(Offer& offer) const {
    const ScaledMatrix& streamed = p_.right;
    if (streamed.codes.column_stride != 1 || !is_narrow(streamed.codes.dtype)) return;
    const auto block = static_cast<std::uint64_t>(streamed.block_columns);
    if (p_.rows <= kMaxDotRows && std::has_single_bit(block) && block >= kLeastDotBlock) {
      add(offer, "dot_columns", kernels_.dot_columns, p_.rows,
          volume(p_.columns, kDotCycles) + device_.multiply_cycles(volume(p_.rows, p_.columns)),
          p_.output.column_stride);
    }
    if (p_.rows <= kMaxStreamRows) {
      add(offer, "stream_columns", kernels_.stream_columns, p_.rows,
          device_.tile_cycles(p_.columns, p_.rows) + volume(p_.columns, kRowCycles) +
              volume(ceil_div(p_.columns, kBlockColumns), p_.rows, kStripCycles),
          p_.output.row_stride);
    }
  }

 private:
  static ScaledProduct product(const MatmulProblem& matmul, bool transposed, const Buffers& buffers,
                               Index matrix) {
    const ScaledProduct p = matmul.scaled_product(buffers, matrix);
    return transposed ? p.transposed() : p;
  }

  // `store_stride` is the output's, along the kernel's vectors of sums.
  void add(Offer& offer, std::string_view name, Kernel<MatmulTask> kernel, Index row_unit,
           double term_cycles, Index store_stride) const {
    const Index matrices = matmul_.matrices();
    const double stores =
        volume(p_.rows, p_.columns, kWriteFactor,
               store_stride == size_of(p_.output.dtype) ? kStraightCopy : kTransposingCopy);
    const auto make_run = [&](const Threads& threads) {
      const Blocks blocks = cut_product({p_.rows, p_.columns}, matrices,
                                        {max(row_unit, 1), kernels_.tile_columns}, threads.count());
      const Index down = ceil_div(p_.rows, blocks.rows);
      const Index across = ceil_div(p_.columns, blocks.columns);
      return [=, matmul = matmul_, transposed = transposed_](const Buffers& buffers, const Queue&) {
        SharedPeak amax;
        threads.parallel_for(matrices * down * across, [&](Index task, std::byte* scratch) {
          const Index column = take_digit(task, across), row = take_digit(task, down);
          const ScaledProduct p = product(matmul, transposed, buffers, task);
          run_task(p, kernel, Interval{0, p.rows}.block(row, blocks.rows),
                   Interval{0, p.columns}.block(column, blocks.columns), amax, scratch);
        });
        amax.write(buffers[MatmulProblem::kAmax]);
      };
    };
    offer.configurations.push_back(device_.configure(
        concat(name, transposed_ ? "_transposed" : ""), DType::kF32,
        volume(matrices, volume(p_.terms, term_cycles) + stores + kTaskCycles), make_run));
  }

  const MatmulProblem& matmul_;
  bool transposed_;
  ScaledProduct p_;
  const Device& device_;
  const Kernels& kernels_;
};

}  // namespace

Offer scaled_matmul(const MatmulProblem& matmul, const Device& device, bool few_rows) {
  Offer offer;
  for (const bool transposed : {false, true}) {
    const Oriented way(matmul, transposed, device);
    few_rows ? way.add_few_rows(offer) : way.add_tiled(offer);
  }
  if (!offer.configurations.empty()) return offer;
  return Offer::refuse(concat("needs m or n of at most ", kMaxStreamRows,
                              ", with the larger matrix narrow and contiguous along k"));
}

}  // namespace tw::cpu
