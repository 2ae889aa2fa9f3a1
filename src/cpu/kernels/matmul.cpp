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

  Index load_patch(Index block) {
    first_term_ = block * block_terms_;
    terms_ = terms(block);
    pack<Format>(a_, {0, task_.rows}, {first_term_, first_term_ + terms_}, buffers_.patch,
                 row_step_);
    return words_for<Format>(terms_);
  }

  void load_panel(Index column, Index columns, Index strip_words) {
    pack_strips<Format>(b_, {column, column + columns}, {first_term_, first_term_ + terms_},
                        buffers_.panel, strip_words);
  }

  void queue_patch(Index block) {
    if (block == depth_blocks()) return;
    buffers_.next_operands.add(a_.from(0, block * block_terms_), task_.rows,
                               a_.stored(terms(block)));
  }

  void queue_panel(Index block, Index column, Index columns) {
    if (block == depth_blocks()) return;
    buffers_.next_operands.add(b_.from(column, block * block_terms_).transposed(),
                               b_.stored(terms(block)), columns);
  }

  template <class Body>
  void for_each_output(Index row, Index rows, Index column, const Body& body) const {
    body(0, rows, task_.result.from(row, column));
  }

 private:
  Index terms(Index block) const { return min(block_terms_, task_.depth - block * block_terms_); }

  const MatmulTask& task_;
  BlockBuffers& buffers_;
  Factor a_ = Factor::left(task_), b_ = Factor::right(task_);
  Index block_terms_, row_step_;
  Index first_term_ = 0, terms_ = 0;
};

}  // namespace

void matmul(const MatmulTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<BlockBuffers>(scratch);
  with_format(Factor::left(task).dtype(), [&]<class Format>(Format) {
    MatmulOperands<Format> operands(task, buffers);
    block_product<Format>(operands, buffers, task.rows, task.columns, operands.depth_blocks());
  });
}

}  // namespace tw::cpu::TW_ISA
