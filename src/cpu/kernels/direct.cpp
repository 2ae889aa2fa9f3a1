// The direct kernel for the output. direct_block.h describes its tiles.

#include "cpu/kernels/direct_block.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kTermsApart = 4;  // A sliding tile's terms between two shares of prefetches.

// One filter's operands, for one group or one vector of groups.
struct Operands {
  const float *patch, *weights;
  float* outputs;
  bool add;
  std::uint64_t live_terms;
  Vec bias;  // Zero, unless a sliding tile finishes its outputs in place.
};

template <bool ByGroup>
TW_INLINE Vec weight_at(const float* word) {
  return ByGroup ? load(word) : splat(*word);
}

template <class Shape>
void slide_window(DirectBuffers& buffers, const Slide& slide, const Operands& at) {
  for_each_sliding_tile(slide.outputs, [&](Index first, auto outputs) TW_INLINE_LAMBDA {
    Vec sums[outputs] = {};
    for (Index k = 0; k < buffers.terms.count; ++k) {
      if (k % kTermsApart == 0) buffers.next.fetch_share();
      if (Shape::kByGroup && (at.live_terms >> k % 64 & 1) == 0) continue;
      Vec weights[Shape::kTaps];
      unroll<Shape::kTaps>([&](auto tap) TW_INLINE_LAMBDA {
        weights[tap] = weight_at<Shape::kByGroup>(at.weights + buffers.terms.other[k] +
                                                  tap * slide.weight_step);
      });
      slide_over<outputs, Shape>(at.patch + buffers.terms.in_patch[k], slide, first,
                                 [&](Index output, Index tap, Vec input)
                                     TW_INLINE_LAMBDA { sums[output] += input * weights[tap]; });
    }
    float* to = at.outputs + first * slide.output_step;
    unroll<outputs>([&](auto i) TW_INLINE_LAMBDA {
      store(to, (at.add ? load(to) + sums[i] : sums[i]) + at.bias);
      to += slide.output_step;
    });
  });
}

class DirectOutput {
 public:
  DirectOutput(const ConvTask& task, std::byte* scratch)
      : task_(task), buffers_(buffers_in<DirectBuffers>(scratch)), block_(task, buffers_, false) {
    if (block_.group_words == block_.groups) return;
    clear(buffers_.weights,
          task.cut.channels.most * task.cut.block_taps() * block_.filters * block_.group_words);
  }

  void run() {
    const Cut& cut = task_.cut;
    const Index blocks = cut.term_blocks(task_.nest);
    Correlation next_box = cut.box(task_.nest, task_.first_box);
    for (Index index = task_.first_box; index < task_.end_box; ++index) {
      const Correlation box = next_box;
      const bool last_box = index + 1 == task_.end_box;
      if (!last_box) next_box = cut.box(task_.nest, index + 1);
      for (Index block = 0; block < blocks; ++block) {
        const Correlation terms = cut.term_block(box, block);
        block_.load_patch(terms);
        if (blocks > 1 || index == task_.first_box) {
          block_.weights(terms).load(buffers_.weights + block_.first_weight);
        }
        buffers_.next.clear();
        if (block + 1 < blocks) {
          block_.queue_patch(cut.term_block(box, block + 1));
        } else {
          block_.outputs(box).queue(buffers_.next);
          if (!last_box) block_.queue_patch(cut.term_block(next_box, 0));
        }
        inputs_ = block_.input_words();
        outputs_ = block_.output_words(box);
        adds_bias_ = block_.outputs_in_place && task_.bias && block + 1 == blocks;
        block_.by_group ? multiply<true>(block > 0) : multiply<false>(block > 0);
      }
      if (!block_.outputs_in_place) block_.outputs(box).store(buffers_.outputs);
    }
  }

 private:
  template <bool ByGroup>
  void multiply(bool add) {
    if (block_.slide.stride > 0) return multiply_sliding<ByGroup>(add);
    buffers_.next.pace(ceil_div(block_.groups, block_.groups_at_once) *
                       ceil_div(buffers_.windows.count * block_.filters, 12));
    for_each_filter_tile(block_.filters, [&](Index filter, auto filters) {
      constexpr int kRows = filters == 1 ? 8 : 12 / filters;
      for_each_window(kRows, [&](Index window, Index group) TW_INLINE_LAMBDA {
        buffers_.next.fetch_share();
        const Operands at = operands(group, filter, add);
        const Index filter_step = block_.group_words, term_step = block_.filters * filter_step;
        weigh<kRows, filters>(
            at.patch, buffers_.windows.in_patch + window, buffers_.terms.in_patch, 0,
            buffers_.terms.count,
            [&](Index k, Index j) TW_INLINE_LAMBDA {
              return weight_at<ByGroup>(at.weights + k * term_step + j * filter_step);
            })
            .save(at.outputs + buffers_.windows.other[window],
                  ByGroup ? block_.layout.pixel_step : kLanes, add, block_.layout.filter_step);
      });
    });
  }

  template <bool ByGroup>
  void multiply_sliding(bool add) {
    void (*slide)(DirectBuffers&, const Slide&, const Operands&) = nullptr;
    with_slide_shape(block_, [&]<class Shape>(Shape) { slide = slide_window<Shape>; });
    buffers_.next.pace(block_.sliding_tiles() * ceil_div(buffers_.terms.count, kTermsApart));
    for_each_window(1, [&](Index window, Index group) {
      for (Index filter = 0; filter < block_.filters; ++filter) {
        Operands at = operands(group, filter, add);
        if (adds_bias_) at.bias = bias<ByGroup>(group, filter);
        at.live_terms = block_.live_terms(window);
        at.patch += buffers_.windows.in_patch[window];
        at.outputs += buffers_.windows.other[window];
        slide(buffers_, block_.slide, at);
      }
    });
  }

  // Calls body(window, group) for every `step`th window, in the order in which the patch lies.
  template <class Body>
  TW_INLINE void for_each_window(Index step, const Body& body) const {
    const Index together = block_.by_group ? block_.groups : 1;
    for (Index first = 0; first < block_.groups; first += together) {
      for (Index window = 0; window < buffers_.windows.count; window += step) {
        for (Index group = first; group < first + together; group += kLanes) body(window, group);
      }
    }
  }

  template <bool ByGroup>
  Vec bias(Index group, Index filter) const {
    const Correlation& nest = task_.nest;
    const std::byte* first = task_.bias + nest.origin.bias + filter * nest.filters.step.bias;
    Vec lanes = splat(read_unaligned<float>(first + group * nest.groups.step.bias));
    for (int lane = 1; ByGroup && lane < kLanes; ++lane) {
      lanes[lane] = read_unaligned<float>(first + (group + lane) * nest.groups.step.bias);
    }
    return lanes;
  }

  TW_INLINE Operands operands(Index group, Index filter, bool add) const {
    const DirectLayout& layout = block_.layout;
    return {inputs_ + group * block_.patch_group_step,
            buffers_.weights + filter * block_.group_words + group,
            outputs_ + filter * layout.filter_step + group * layout.group_step,
            add,
            0,
            Vec{}};
  }

  const ConvTask& task_;
  DirectBuffers& buffers_;
  DirectBlock block_;
  const float* inputs_ = nullptr;
  float* outputs_ = nullptr;
  bool adds_bias_ = false;
};

}  // namespace

void direct(const ConvTask& task, std::byte* scratch) { DirectOutput(task, scratch).run(); }

}  // namespace tw::cpu::TW_ISA
