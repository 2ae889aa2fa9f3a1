// The general matrix product: both operands are packed, so any strides will do.
#include "cpu/kernels/block_product.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/factor.h"

namespace tw::cpu::TW_ISA {
namespace {

template <class Format>
class MatmulOperands {
 public:
  MatmulOperands(const MatmulTask& task, BlockBuffers& buffers)
      : task_(task),
        buffers_(buffers),
        block_terms_(even_block(task.depth, kMaxDepthBlock * Format::kTerms, kLineWords)),
        row_step_(padded_step(words_for<Format>(block_terms_))) {
    for (Index i = 0; i < task.rows; ++i) buffers.row_offsets[i] = std::int32_t(i * row_step_);
    for (Index k = 0; k < words_for<Format>(block_terms_); ++k) {
      buffers.depth_offsets[k] = std::int32_t(k);
    }
  }

  // An empty sum still has one block, which writes the bias.
  Index depth_blocks() const { return max(ceil_div(task_.depth, block_terms_), 1); }

  Index panels() const { return ceil_div(task_.columns, kPanelColumns); }
  Index panel_width(Index panel) const { return columns(panel).size(); }

  Index load_patch(Index block) {
    first_term_ = block * block_terms_;
    terms_ = terms(block);
    pack<Format>(a_, {0, task_.rows}, {first_term_, first_term_ + terms_}, buffers_.patch,
                 row_step_);
    if (task_.row_sums.data) add_row_sums(block);
    return words_for<Format>(terms_);
  }

  void load_panel(Index panel, Index strip_words) {
    pack_strips<Format>(b_, columns(panel), {first_term_, first_term_ + terms_}, buffers_.panel,
                        strip_words);
  }

  void queue_patch(Index block) {
    if (block == depth_blocks()) return;
    buffers_.next_operands.add(a_.from(0, block * block_terms_), task_.rows,
                               a_.stored(terms(block)));
  }

  void queue_panel(Index block, Index panel) {
    if (block == depth_blocks()) return;
    buffers_.next_operands.add(b_.from(columns(panel).begin, block * block_terms_).transposed(),
                               b_.stored(terms(block)), panel_width(panel));
  }

  template <class Body>
  void for_each_output(Index row, Index panel, SumsPart sums, const Body& body) const {
    body(sums, task_.result.from(row, columns(panel).begin));
  }

 protected:
  Interval columns(Index panel, Index most = kPanelColumns) const {
    return Interval{0, task_.columns}.block(panel, most);
  }
  Index terms(Index block) const { return min(block_terms_, task_.depth - block * block_terms_); }

  // From the patch, while it is in the cache.
  void add_row_sums(Index block) {
    const Vec both[] = {splat(1), splat(1)};
    const Vec ones = Format::words(both);
    const Index words = words_for<Format>(terms_);
    for (Index i = 0; i < task_.rows; ++i) {
      Vec lanes = {};
      for (Index k = 0; k < words; k += kLanes) {
        const Vec some = load(buffers_.patch + i * row_step_ + k);
        lanes = Format::multiply_add(lanes, first_lanes(some, words - k), ones);
      }
      buffers_.row_sums[i] = (block > 0 ? buffers_.row_sums[i] : 0) + sum_lanes(lanes);
    }
    if (block + 1 < depth_blocks()) return;
    unpack(buffers_.row_sums, 0, 1, task_.rows, Result{task_.row_sums.transposed()});
  }

  const MatmulTask& task_;
  BlockBuffers& buffers_;
  Factor a_ = Factor::left(task_), b_ = Factor::right(task_);
  Index block_terms_, row_step_;
  Index first_term_ = 0, terms_ = 0;
};

struct GatedPart : GatedResult {
  Index columns;
};

void unpack(const float* sums, Index step, Index rows, Index width, const GatedPart& part) {
  const float* second = part.step == GateStep::kApply ? sums + width / 2 : nullptr;
  gate({{sums, second}, step, rows, part.columns, part}, nullptr);
}

// In a forward pass, a panel has the same columns of both weights side by side. One reading of the
// patch then gives both pre-activations.
template <class Format>
class GatedOperands : public MatmulOperands<Format> {
  using Base = MatmulOperands<Format>;
  using Base::task_, Base::buffers_;

 public:
  using Base::Base;

  Index panels() const { return ceil_div(task_.columns, kPanelColumns / weights()); }
  Index panel_width(Index panel) const {
    const Index own = own_columns(panel).size();
    return weights() == 2 ? 2 * round_up(own, kTileColumns) : own;
  }

  void load_panel(Index panel, Index strip_words) {
    const Index width = panel_width(panel);
    const Interval own = own_columns(panel),
                   terms = Interval{0, this->terms_}.shifted(this->first_term_);
    for (Index i = 0; i < weights(); ++i) {
      float* strips = buffers_.panel + i * width / 2 / kTileColumns * strip_words;
      clear_spare_lanes(strips, own.size(), words_for<Format>(terms.size()), strip_words);
      pack_strips<Format>(weight(i), own, terms, strips, strip_words);
    }
  }

  void queue_panel(Index block, Index panel) {
    const Interval own = own_columns(panel);
    for (Index i = 0; i < weights() && block < this->depth_blocks(); ++i) {
      buffers_.next_operands.add(weight(i).from(own.begin, block * this->block_terms_).transposed(),
                                 this->terms(block), own.size());
    }
  }

  template <class Body>
  void for_each_output(Index row, Index panel, SumsPart sums, const Body& body) const {
    const Interval own = own_columns(panel);
    body(sums, GatedPart{task_.gated->from(row, own.begin), own.size()});
  }

 private:
  Index weights() const { return task_.gated->step == GateStep::kApply ? 2 : 1; }
  Factor weight(Index i) const {
    return {(i == 0 ? task_.b : task_.second_b).transposed(), nullptr};
  }
  Interval own_columns(Index panel) const {
    return this->columns(panel, kPanelColumns / weights());
  }
};

}  // namespace

void matmul(const MatmulTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BlockBuffers>(scratch);
  with_format(Factor::left(task).dtype(), [&]<class Format>(Format) {
    if (task.gated) {
      GatedOperands<Format> gated(task, buffers);
      return block_product<Format>(gated, buffers, task.rows);
    }
    MatmulOperands<Format> operands(task, buffers);
    block_product<Format>(operands, buffers, task.rows);
  });
}

}  // namespace tw::cpu::TW_ISA
