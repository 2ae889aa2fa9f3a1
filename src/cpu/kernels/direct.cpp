// Convolution with too few filters in a group to fill a vector. The lanes hold neighbouring pixels,
// or neighbouring groups, and a tile is some vectors of them for up to three filters.
#include "cpu/direct_layout.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/patch.h"

namespace tw::cpu::TW_ISA {
namespace {

struct DirectBuffers {
  PrefetchQueue next;

  // Where each vector of windows starts in the patch, and where each term lies in a window.
  alignas(kLineBytes) std::int32_t windows[kDirectVectors + kDirectMostRows];
  alignas(kLineBytes) std::int32_t terms[kDirectTerms + kDirectMostRows];
  alignas(kLineBytes) std::int32_t gradients[kDirectVectors];  // Beside each window, in `outputs`.
  alignas(kLineBytes) float patch[kDirectWords + 3 * kLineWords];
  alignas(kLineBytes) float outputs[kDirectWords + 5 * kLineWords];
  alignas(kLineBytes) float weights[kDirectWords];     // [term][filter][group]
  alignas(kLineBytes) float totals[2 * kDirectWords];  // The same, with a vector for each.
};

// As many as the registers hold.
constexpr int tile_rows(int filters, int for_one) { return filters == 1 ? for_one : 12 / filters; }

// Calls body(first, count as a constant) over the filters, in even shares.
template <class Body>
TW_INLINE void for_each_filter_tile(Index filters, const Body& body) {
  for (Index first = 0, tiles = ceil_div(filters, kDirectTileFilters); tiles > 0; --tiles) {
    const Index count = ceil_div(filters - first, tiles);
    with_constant<kDirectTileFilters>(count, [&](auto constant) { body(first, constant); });
    first += count;
  }
}

// sum(i, j) = Σₖ patch[rows[i] + depth[k]] · factor(k, j), lane by lane.
template <int Rows, int Filters, class Factor>
TW_INLINE Tile<Floats, Rows, Filters> weigh(const float* patch, const std::int32_t* rows,
                                            const std::int32_t* depth, Index begin, Index end,
                                            const Factor& factor, Lines lines) {
  const float* starts[Rows];
  unroll<Rows>([&](auto i) TW_INLINE_LAMBDA {
    starts[i] = patch + rows[i];
    asm("" : "+r"(starts[i]));  // Hides the common base, as in block_product.cpp.
  });
  lines.fetch_all();
  Tile<Floats, Rows, Filters> tile;
  tile.accumulate(
      begin, end, [&](Index i, Index k) TW_INLINE_LAMBDA { return load(starts[i] + depth[k]); },
      factor);
  return tile;
}

// What the two directions share: a box's patch, and the places of its outputs and weights.
template <Lanes Across>
class DirectBlock {
 public:
  DirectBlock(const ConvTask& task, std::byte* scratch)
      : task_(task),
        buffers_(buffers_in<DirectBuffers>(scratch)),
        groups_(task.nest.groups.size),
        filters_(task.nest.filters.size),
        group_words_(kByGroup ? round_up(groups_, kLanes) : groups_) {
    // Spare lanes reach no result, but could hold slow subnormals.
    if (group_words_ != groups_) {
      clear(buffers_.weights, task.cut.channels.most * task.cut.block_taps() * term_step());
    }
  }

 protected:
  static constexpr bool kByGroup = Across == Lanes::kGroups;
  static constexpr Index kGroupsAtOnce = kByGroup ? kLanes : 1;

  Index term_step() const { return filters_ * group_words_; }

  // Returns whether the windows differ from the last block's.
  bool load_patch(const Correlation& block) {
    const bool changed = !same_windows(block);
    block_ = block;
    if (changed) lay_out();
    patch_.for_each_box(task_, block_, {block_.groups, patch_group_step_}, !kByGroup,
                        [&](Box& box, Index word) {
                          box.by(block_.channels, channel_step_).load(buffers_.patch + word);
                        });
    return changed;
  }

  void queue_patch(const Correlation& block) {
    const bool by_channel = block.groups.size == 1;
    queue_inputs(task_, block, by_channel ? block.channels : block.groups, buffers_.next);
  }

  // Spreads the queued lines over the block's tiles.
  void pace_prefetch(Index tiles) { lines_per_tile_ = ceil_div(buffers_.next.lines(), tiles); }
  Lines next_lines() { return buffers_.next.take(lines_per_tile_ * Lines::kTermsApart); }

  Box outputs(const Correlation& box) const {
    const Loop& width = box.axes[kSlidingAxes - 1].outputs;
    Index steps[kSlidingAxes] = {0, 0, 0, layout_.pixel_step};
    steps[2] = kByGroup ? width.size * layout_.pixel_step : round_up(width.size, kLanes);
    for (int a = 1; a >= 0; --a) steps[a] = steps[a + 1] * box.axes[a + 1].outputs.size;
    Box all(task_, &Offsets::output, box.origin, {kByGroup ? box.groups : width, 1});
    all.by_outputs(box, steps, kByGroup ? 3 : 2);
    if (!kByGroup) all.by(box.groups, layout_.group_step);
    return all.by(box.filters, layout_.filter_step);
  }

  // Returns the box, and moves `words` to its first term.
  Box weights(const Correlation& block, float*& words) const {
    const TermOrder order(block, term_step());
    words += order.first;
    Box all(task_, &Offsets::weight, block.origin, {block.groups, 1});
    return order.add_terms(all.by(block.filters, group_words_), block);
  }

  const ConvTask& task_;
  DirectBuffers& buffers_;
  Index groups_, filters_, group_words_;

  Correlation block_{.channels = {.size = 0}};
  DirectLayout layout_{Across, kLanes, 0, 0, 0};
  Index row_vectors_ = 0, terms_ = 0, patch_group_step_ = 0;

 private:
  bool same_windows(const Correlation& block) const {
    bool same = block.channels.size == block_.channels.size;
    for (int a = 0; a < kSlidingAxes; ++a) {
      const SlidingAxis &now = block.axes[a], &before = block_.axes[a];
      same &=
          now.outputs.size == before.outputs.size && now.taps.size == before.taps.size &&
          (now.first_input == before.first_input || !(now.has_padding() || before.has_padding()));
    }
    return same;
  }

  void lay_out() {
    const Index width = block_.axes[kSlidingAxes - 1].outputs.size;
    layout_ = {Across, kLanes, groups_, block_.pixels() / width, width};
    patch_ = Patch(block_, layout_.pixel_step, !kByGroup);
    channel_step_ = kByGroup ? patch_.words : round_up(patch_.words, kLanes);
    patch_group_step_ = kByGroup ? 1 : channel_step_ * block_.channels.size;
    if (patch_.has_padding || group_words_ != groups_) {
      clear(buffers_.patch, channel_step_ * block_.channels.size * (kByGroup ? 1 : groups_));
    }

    row_vectors_ = kByGroup ? width : ceil_div(width, kLanes);
    const Index vector_step = kByGroup ? patch_.axes[kSlidingAxes - 1].output_step : kLanes;
    buffers_.windows[0] = 0;
    add_outer_axis(buffers_.windows, 1, row_vectors_, vector_step);
    patch_.list_windows(block_, buffers_.windows, row_vectors_, kSlidingAxes - 2);
    patch_.list_terms(block_, TermOrder(block_, 1), channel_step_, buffers_.terms);
    terms_ = block_.channels.size * block_.taps();
    // The last tile runs past the end of a list.
    for (Index i = 0; i < kDirectMostRows; ++i) {
      buffers_.windows[layout_.vectors + i] = buffers_.terms[terms_ + i] = 0;
    }
  }

  Patch patch_{};
  Index channel_step_ = 0, lines_per_tile_ = 0;
};

template <Lanes Across>
class DirectForward : DirectBlock<Across> {
  using Base = DirectBlock<Across>;
  using Base::kByGroup, Base::kGroupsAtOnce, Base::task_, Base::buffers_, Base::layout_;

 public:
  using Base::Base;

  void run() {
    const Index blocks = task_.cut.term_blocks(task_.nest);
    Correlation next_box = task_.cut.box(task_.nest, task_.first_box);
    for (Index index = task_.first_box; index < task_.end_box; ++index) {
      const Correlation box = next_box;
      const bool last_box = index + 1 == task_.end_box;
      if (!last_box) next_box = task_.cut.box(task_.nest, index + 1);
      for (Index block = 0; block < blocks; ++block) {
        this->load_patch(task_.cut.term_block(box, block));
        if (blocks > 1 || index == task_.first_box) {
          float* words = buffers_.weights;
          const Box weights = this->weights(this->block_, words);
          weights.load(words);
        }
        buffers_.next.clear();
        if (block + 1 < blocks) {
          this->queue_patch(task_.cut.term_block(box, block + 1));
        } else {
          this->outputs(box).queue(buffers_.next);
          if (!last_box) this->queue_patch(task_.cut.term_block(next_box, 0));
        }
        multiply(block > 0);
      }
      this->outputs(box).store(buffers_.outputs);
    }
  }

 private:
  void multiply(bool add) {
    const Index columns = ceil_div(this->groups_, kGroupsAtOnce);
    this->pace_prefetch(columns * ceil_div(layout_.vectors * this->filters_, 12));
    for_each_filter_tile(this->filters_, [&](Index filter, auto filters) {
      constexpr int kRows = tile_rows(filters, 8);
      // In the order in which the patch lies.
      const Index tiles = ceil_div(layout_.vectors, kRows);
      for (Index outer = 0; outer < (kByGroup ? tiles : columns); ++outer) {
        for (Index inner = 0; inner < (kByGroup ? columns : tiles); ++inner) {
          multiply_tile<kRows, filters>((kByGroup ? outer : inner) * kRows,
                                        (kByGroup ? inner : outer) * kGroupsAtOnce, filter, add);
        }
      }
    });
  }

  template <int Rows, int Filters>
  TW_INLINE void multiply_tile(Index vector, Index group, Index filter, bool add) {
    const Index term_step = this->term_step(), filter_step = this->group_words_;
    const float* weights = buffers_.weights + filter * filter_step + group;
    const auto tile = weigh<Rows, Filters>(
        buffers_.patch + group * this->patch_group_step_, buffers_.windows + vector, buffers_.terms,
        0, this->terms_,
        [&](Index k, Index j) TW_INLINE_LAMBDA {
          const float* weight = weights + k * term_step + j * filter_step;
          return kByGroup ? load(weight) : splat(*weight);
        },
        this->next_lines());
    const Index step = kByGroup ? layout_.pixel_step : kLanes;
    tile.save(buffers_.outputs + filter * layout_.filter_step + group * layout_.group_step +
                  vector * step,
              step, add, layout_.filter_step);
  }
};

template <Lanes Across>
class DirectWeightGradient : DirectBlock<Across> {
  using Base = DirectBlock<Across>;
  using Base::kByGroup, Base::kGroupsAtOnce, Base::task_, Base::buffers_, Base::layout_;
  static constexpr Index kTotalWords = kByGroup ? 1 : kLanes;  // For each weight.

 public:
  using Base::Base;

  void run() {
    const Index weights = task_.nest.channels.size * task_.nest.taps() * this->term_step();
    clear(buffers_.totals, (weights + kDirectMostRows * this->term_step()) * kTotalWords);
    Correlation box = task_.cut.box(task_.nest, task_.first_box);
    for (Index index = task_.first_box + 1; index <= task_.end_box; ++index) {
      if (this->load_patch(box)) list_gradients();
      this->outputs(box).load(buffers_.outputs);
      buffers_.next.clear();
      if (index < task_.end_box) {
        box = task_.cut.box(task_.nest, index);
        this->queue_patch(box);
        this->outputs(box).queue(buffers_.next);
      }
      multiply();
    }
    float* sums = buffers_.totals;
    for (Index i = 0; !kByGroup && i < weights; ++i) sums[i] = sum_lanes(load(sums + i * kLanes));
    const Box result = this->weights(task_.nest, sums);
    result.store(sums);
  }

 private:
  // A row's last vector may have lanes past its end, which must add nothing, not even a NaN. Those
  // vectors go to the end of the list, and are summed apart.
  void list_gradients() {
    const Index row_vectors = this->row_vectors_;
    last_lanes_ = kByGroup ? 0 : this->block_.axes[kSlidingAxes - 1].outputs.size % kLanes;
    whole_vectors_ = last_lanes_ == 0 ? layout_.vectors : 0;
    for (Index i = 0; i < layout_.vectors; ++i) {
      buffers_.gradients[i] = std::int32_t(i * (kByGroup ? layout_.pixel_step : kLanes));
    }
    for (Index i = 0; last_lanes_ != 0 && i < layout_.vectors; ++i) {
      if ((i + 1) % row_vectors == 0) continue;
      for (std::int32_t* list : {buffers_.windows, buffers_.gradients}) {
        const std::int32_t moved = list[i];
        list[i] = list[whole_vectors_];
        list[whole_vectors_] = moved;
      }
      ++whole_vectors_;
    }
    if (last_lanes_ != 0 || this->group_words_ != this->groups_) {
      clear(buffers_.outputs, this->filters_ * layout_.filter_step);
    }
  }

  void multiply() {
    constexpr Index kRun = 64;  // Vectors, whose operands stay in the L1 cache for every term.
    const Index columns = ceil_div(this->groups_, kGroupsAtOnce);
    this->pace_prefetch(columns * ceil_div(layout_.vectors, kRun) *
                        ceil_div(this->terms_ * this->filters_, 12));
    for (Index begin = 0; begin < layout_.vectors;) {
      const Index end =
          min(begin + kRun, begin < whole_vectors_ ? whole_vectors_ : layout_.vectors);
      for (Index group = 0; group < this->groups_; group += kGroupsAtOnce) {
        for_each_filter_tile(this->filters_, [&](Index filter, auto filters) {
          constexpr int kRows = tile_rows(filters, kDirectMostRows);
          for (Index term = 0; term < this->terms_; term += kRows) {
            multiply_tile<kRows, filters>(term, group, filter, begin, end);
          }
        });
      }
      begin = end;
    }
  }

  template <int Rows, int Filters>
  TW_INLINE void multiply_tile(Index term, Index group, Index filter, Index begin, Index end) {
    const Index filter_step = layout_.filter_step;
    const float* gradients = buffers_.outputs + filter * filter_step + group * layout_.group_step;
    const std::int32_t* places = buffers_.gradients;
    const auto tile = weigh<Rows, Filters>(
        buffers_.patch + group * this->patch_group_step_, buffers_.terms + term, buffers_.windows,
        begin, end,
        [&](Index k, Index j)
            TW_INLINE_LAMBDA { return load(gradients + places[k] + j * filter_step); },
        this->next_lines());
    const auto kept =
        lane_numbers() < static_cast<float>(begin < whole_vectors_ ? kLanes : last_lanes_);
    tile.for_each([&](Index i, Index j, Vec sum) TW_INLINE_LAMBDA {
      float* total =
          buffers_.totals +
          (((term + i) * this->filters_ + filter + j) * this->group_words_ + group) * kTotalWords;
      store(total, load(total) + (kept ? sum : Vec{}));
    });
  }

  Index whole_vectors_ = 0, last_lanes_ = 0;
};

template <template <Lanes> class Kernel>
void run_with_lanes(const ConvTask& task, std::byte* scratch) {
  if (task.lanes == Lanes::kGroups) return Kernel<Lanes::kGroups>(task, scratch).run();
  Kernel<Lanes::kPixels>(task, scratch).run();
}

}  // namespace

void direct(const ConvTask& task, std::byte* scratch) {
  run_with_lanes<DirectForward>(task, scratch);
}

void direct_weights(const ConvTask& task, std::byte* scratch) {
  run_with_lanes<DirectWeightGradient>(task, scratch);
}

}  // namespace tw::cpu::TW_ISA
