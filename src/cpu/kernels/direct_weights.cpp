// The direct kernel for the weight gradient. direct_block.h describes its tiles. Where the lanes
// hold pixels, each weight has a vector of sums until the end.
#include "cpu/kernels/direct_block.h"
#include "cpu/kernels/entry_points.h"

namespace tw::cpu::TW_ISA {
namespace {

// One filter's operands, for one group or one vector of groups, and a range of windows.
struct Operands {
  const float *patch, *gradients;
  float* totals;
  Index total_words;  // For each weight.
  Index begin, end;
  Index lanes;  // That count, in these windows.

  TW_INLINE void add(Index weight, Vec sum) const {
    float* total = totals + weight * total_words;
    store(total, load(total) + first_lanes(sum, lanes));
  }
};

template <class Shape>
void slide_term(DirectBuffers& buffers, const DirectBlock& block, const Operands& at, Index term) {
  constexpr int kTaps = Shape::kTaps;
  constexpr int kSets = kTaps <= 3 ? 2 : 1;  // Few sums would wait on the multiply's latency.
  const Slide slide = block.slide;
  Vec sums[kSets][kTaps] = {};
  for (Index window = at.begin; window < at.end; ++window) {
    if (Shape::kByGroup && (block.live_terms(window) >> term % 64 & 1) == 0) continue;
    const float* inputs =
        at.patch + buffers.terms.in_patch[term] + buffers.windows.in_patch[window];
    const float* from = at.gradients + buffers.windows.other[window];
    for_each_sliding_tile(slide.outputs, [&](Index first, auto outputs) TW_INLINE_LAMBDA {
      buffers.next.fetch_share();
      Vec gradients[outputs];
      unroll<outputs>([&](auto i) TW_INLINE_LAMBDA {
        gradients[i] = in_register(load(from));
        from += slide.output_step;
      });
      slide_over<outputs, Shape>(inputs, slide, first,
                                 [&](Index output, Index tap, Vec input) TW_INLINE_LAMBDA {
                                   sums[output % kSets][tap] += input * gradients[output];
                                 });
    });
  }
  unroll<kTaps>([&](auto tap) TW_INLINE_LAMBDA {
    at.add(buffers.terms.other[term] + tap * slide.weight_step,
           kSets == 1 ? sums[0][tap] : sums[0][tap] + sums[kSets - 1][tap]);
  });
}

class DirectWeights {
 public:
  DirectWeights(const ConvTask& task, std::byte* scratch)
      : task_(task),
        buffers_(buffers_in<DirectBuffers>(scratch)),
        block_(task, buffers_, true),
        total_words_(block_.by_group ? 1 : kLanes) {}

  void run() {
    const Index weights =
        task_.nest.channels.size * task_.nest.taps() * block_.filters * block_.group_words;
    float* totals = buffers_.weights;
    clear(totals, weights * total_words_);
    Correlation box = task_.cut.box(task_.nest, task_.first_box);
    for (Index index = task_.first_box + 1; index <= task_.end_box; ++index) {
      if (block_.load_patch(box)) set_ragged_windows_apart(box.axes[3].outputs.size);
      const float* gradients = block_.output_words(box);
      if (!block_.outputs_in_place) block_.outputs(box).load(buffers_.outputs);
      buffers_.next.clear();
      if (index < task_.end_box) {
        box = task_.cut.box(task_.nest, index);
        block_.queue_patch(box);
        block_.outputs(box).queue(buffers_.next);
      }
      multiply(gradients);
    }
    for (Index i = 0; !block_.by_group && i < weights; ++i)
      totals[i] = sum_lanes(load(totals + i * kLanes));
    block_.weights(task_.nest).store(totals + block_.first_weight);
  }

 private:
  // A row's last vector may have lanes past its end, which must add nothing, not even a NaN. Those
  // vectors go to the end of the list.
  void set_ragged_windows_apart(Index width) {
    auto& windows = buffers_.windows;
    ragged_lanes_ = block_.by_group ? 0 : width % kLanes;
    whole_windows_ = ragged_lanes_ == 0 ? windows.count : 0;
    for (Index i = 0; ragged_lanes_ != 0 && i < windows.count; ++i) {
      if ((i + 1) % block_.row_vectors == 0) continue;
      for (std::int32_t* list : {windows.in_patch, windows.other}) {
        const std::int32_t moved = list[i];
        list[i] = list[whole_windows_];
        list[whole_windows_] = moved;
      }
      ++whole_windows_;
    }
    if (ragged_lanes_ != 0 || block_.group_words != block_.groups) {
      clear(buffers_.outputs, block_.filters * block_.layout.filter_step);
    }
  }

  void multiply(const float* gradients) {
    const float* inputs = block_.input_words();
    // Few enough vectors for their operands to stay in the L1 cache for every term.
    const Index count = buffers_.windows.count, run = ceil_div(128, block_.slide.outputs);
    const Index terms = buffers_.terms.count;
    buffers_.next.pace(block_.slide.stride > 0
                           ? block_.sliding_tiles() * terms
                           : ceil_div(block_.groups, block_.groups_at_once) * ceil_div(count, run) *
                                 ceil_div(terms * block_.filters, 12));
    for (Index begin = 0, end = 0; begin < count; begin = end) {
      const bool whole = begin < whole_windows_;
      end = min(begin + run, whole ? whole_windows_ : count);
      for (Index group = 0; group < block_.groups; group += block_.groups_at_once) {
        const Operands at{inputs + group * block_.patch_group_step,
                          gradients + group * block_.layout.group_step,
                          buffers_.weights + group * total_words_,
                          total_words_,
                          begin,
                          end,
                          whole ? kLanes : ragged_lanes_};
        block_.slide.stride > 0 ? multiply_sliding(at) : multiply_listed(at);
      }
    }
  }

  Operands for_filter(Operands at, Index filter) const {
    at.gradients += filter * block_.layout.filter_step;
    at.totals += filter * block_.group_words * total_words_;
    return at;
  }

  void multiply_sliding(const Operands& at) {
    with_slide_shape(block_, [&]<class Shape>(Shape) {
      for (Index term = 0; term < buffers_.terms.count; ++term) {
        for (Index filter = 0; filter < block_.filters; ++filter) {
          slide_term<Shape>(buffers_, block_, for_filter(at, filter), term);
        }
      }
    });
  }

  void multiply_listed(const Operands& all) {
    const auto& windows = buffers_.windows;
    const auto& terms = buffers_.terms;
    const Index filter_step = block_.layout.filter_step;
    for_each_filter_tile(block_.filters, [&](Index filter, auto filters) {
      constexpr int kRows = filters == 1 ? kDirectMostRows : 12 / filters;
      const Operands at = for_filter(all, filter);
      for (Index term = 0; term < terms.count; term += kRows) {
        buffers_.next.fetch_share();
        weigh<kRows, filters>(at.patch, terms.in_patch + term, windows.in_patch, at.begin, at.end,
                              [&](Index k, Index j) TW_INLINE_LAMBDA {
                                return load(at.gradients + windows.other[k] + j * filter_step);
                              })
            .for_each([&](Index i, Index j, Vec sum) TW_INLINE_LAMBDA {
              if (term + i < terms.count)
                at.add(terms.other[term + i] + j * block_.group_words, sum);
            });
      }
    });
  }

  const ConvTask& task_;
  DirectBuffers& buffers_;
  DirectBlock block_;
  Index total_words_;
  Index whole_windows_ = 0, ragged_lanes_ = 0;
};

}  // namespace

void direct_weights(const ConvTask& task, std::byte* scratch) {
  DirectWeights(task, scratch).run();
}

}  // namespace tw::cpu::TW_ISA
