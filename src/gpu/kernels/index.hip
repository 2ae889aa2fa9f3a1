// Gathers and scatters rows. An index that is out of range reads zeros, and writes nothing.
#include "gpu/kernels/index_arguments.h"
#include "gpu/kernels/partials.h"
#include "gpu/kernels/runs.h"
#include "gpu/kernels/scalars.h"

namespace tw::gpu {

class IndexTask {
 public:
  TW_INLINE explicit IndexTask(const IndexArguments& a) : a_(a), call_(a.call), task_(a.pass) {}

  TW_INLINE void run() const {
    if (a_.step == IndexStep::kSumScaling) return sum_scaling();
    Index row = task_.tile * kThreads + thread_index();
    const Index column = take_digit(row, a_.pieces) * kIndexPiece, line = take_digit(row, a_.lines);
    if (row >= a_.rows) return;
    Piece unused;
    if (a_.step == IndexStep::kGather) return gather(row, line, column, unused);
    if (a_.step == IndexStep::kScatter) return scatter(row, line, column);
    chain(row);
  }

 private:
  using Piece = float[kIndexPiece];
  static constexpr int kBlockTerms = 256;  // A long sum goes in blocks, to keep its accuracy.

  // Adds term(piece) for as long as it returns true.
  TW_INLINE static void sum(Piece& total, const auto& add_term) {
    for (bool more = true; more;) {
      Piece block = {};
      for (int i = 0; i < kBlockTerms && more; ++i) more = add_term(block);
      TW_UNROLL for (int i = 0; i < kIndexPiece; ++i) total[i] += block[i];
    }
  }

  TW_INLINE static Address address(const std::byte* pointer) {
    return reinterpret_cast<Address>(pointer);
  }
  TW_INLINE int columns_from(Index column) const {
    return static_cast<int>(min(call_.width - column, kIndexPiece));
  }
  TW_INLINE Run run_in(const IndexedRows& x, Index row, Index line, Index column) const {
    return {address(x.at(row, line, column)), x.column_stride, columns_from(column), a_.in_chunks};
  }
  // Behind so many branches these count as cold, and would not be inlined unasked.
  TW_INLINE static void add(Piece& to, const Run& from, DType dtype) {
    with_type(dtype, [&]<class T>(T) __attribute__((always_inline)) { from.add_to<T>(to); });
  }
  TW_INLINE void store(const Piece& from, const Run& to) const {
    with_type(call_.dtype, [&]<class T>(T) __attribute__((always_inline)) { to.store<T>(from); });
  }
  TW_INLINE void add(Piece& to, const Run& from) const { add(to, from, call_.dtype); }

  TW_INLINE void scale(Piece& x, Index column) const {
    const Destination& scaling = call_.scaling;
    TW_UNROLL for (float& value : x) value *= call_.alpha;
    if (!scaling.data) return;
    Piece factors = {};
    const Run run{address(scaling.at(0, column)), scaling.column_stride, columns_from(column),
                  a_.in_chunks};
    add(factors, run, scaling.dtype);
    TW_UNROLL for (int i = 0; i < kIndexPiece; ++i) x[i] *= factors[i];
  }

  // Or -1, if it is out of range.
  TW_INLINE Index table_row(Index i) const {
    const Address at = address(call_.index.at(0, i));
    const Index row =
        call_.index.dtype == DType::kI64 ? load_global<Index>(at) : load_global<std::int32_t>(at);
    return row >= 0 && row < call_.table_rows ? row : -1;
  }

  // Leaves in `found` what the table has.
  TW_INLINE void gather(Index i, Index line, Index column, Piece& found) const {
    TW_UNROLL for (float& value : found) value = -0.0F;  // Adding to it keeps the sign of a zero.
    if (const Index row = table_row(i); row >= 0)
      add(found, run_in(call_.table, row, line, column));
    Piece scaled;
    TW_UNROLL for (int j = 0; j < kIndexPiece; ++j) scaled[j] = found[j];
    scale(scaled, column);
    store(scaled, run_in(call_.picked, i, line, column));
  }

  // The workspace has two words for each row of the table: how far its first place is from the end
  // of the index, and its last place. Then each place has the next that names the same row.
  TW_INLINE Address ends(Index row) const { return a_.pass.partials + 8 * row; }
  TW_INLINE Address link(Index i) const { return ends(call_.table_rows) + 4 * i; }

  TW_INLINE void chain(Index i) const {
    if (a_.step == IndexStep::kClearEnds) return store_global(ends(i), Vector<Word, 2>{});
    const Index row = table_row(i);
    if (row < 0) return;
    if (a_.step == IndexStep::kFindEnds) {
      raise_global(ends(row), static_cast<Word>(call_.count - i));
      return raise_global(ends(row) + 4, static_cast<Word>(i));
    }
    const bool is_last = load_global<Word>(ends(row) + 4) == i;
    store_global(link(i), static_cast<Word>(is_last ? call_.count : search(row, i + 1)));
  }

  // These give the index's length if there is no such place.
  TW_INLINE Index search(Index row, Index from) const {
    while (from < call_.count && table_row(from) != row) ++from;
    return from;
  }
  TW_INLINE Index first_place(Index row) const {
    return a_.is_linked ? call_.count - load_global<Word>(ends(row)) : search(row, 0);
  }
  TW_INLINE Index next_place(Index row, Index i) const {
    return a_.is_linked ? load_global<Word>(link(i)) : search(row, i + 1);
  }

  // To accumulate, the threads cover the index, and a row's first place does all of its work.
  TW_INLINE void scatter(Index covered, Index line, Index column) const {
    const Index row = call_.accumulates ? table_row(covered) : covered;
    if (row < 0) return;
    Index i = first_place(row);
    if (call_.accumulates && i != covered) return;
    Piece total = {};
    sum(total, [&](Piece& block) {
      if (i == call_.count) return false;
      add(block, run_in(call_.picked, i, line, column));
      i = next_place(row, i);
      return true;
    });
    scale(total, column);
    const Run to = run_in(call_.table, row, line, column);
    if (call_.accumulates) add(total, to);
    store(total, to);
  }

  // A gather that also sums the scaling's gradient. Each thread ends with one column of it.
  TW_INLINE void sum_scaling() const {
    const Pass& pass = a_.pass;
    const auto partial = [&](Index split) {
      return Partial(pass, task_.tile, split, Index{4} * kThreads);
    };
    float total = 0;
    if (pass.merging) {
      for (Index split = 0; split < pass.splits.value; ++split) total += partial(split).get(0);
    } else {
      total = sum_own_lines();
    }
    if (saves_partials(pass)) return partial(task_.split).set(0, total);
    const Index column = task_.tile * kThreads + thread_index();
    if (column >= call_.width) return;
    const Destination& to = call_.scaling_gradient;
    with_type(to.dtype, [&]<class T>(T) {
      store_element<T>(address(to.at(0, column)), call_.alpha * total);
    });
  }

  TW_INLINE float sum_own_lines() const {
    constexpr unsigned kLines = kThreads / kSummedPieces;
    static_assert(kLines == kIndexPiece);
    const Index column = task_.tile * kThreads + thread_index() % kSummedPieces * kIndexPiece;
    Index next = task_.split * a_.split_steps * kLines + thread_index() / kSummedPieces;
    const Index end = min((task_.split + 1) * a_.split_steps * kLines, call_.count * call_.lines);
    Piece own = {};
    sum(own, [&](Piece& block) {
      if (next >= end || column >= call_.width) return false;
      Index i = next;
      const Index line = take_digit(i, a_.lines);
      Piece found, source = {};
      add(source, run_in(call_.source, i, line, column));
      gather(i, line, column, found);
      TW_UNROLL for (int j = 0; j < kIndexPiece; ++j) block[j] += source[j] * found[j];
      next += kLines;
      return true;
    });
    float* sums = shared<float[kLines * kThreads]>();
    TW_UNROLL for (int j = 0; j < kIndexPiece; ++j)
        store_shared(sums + thread_index() * kIndexPiece + j, own[j]);
    barrier();
    float total = 0;
    TW_UNROLL for (unsigned line = 0; line < kLines; ++line) total +=
        load_shared(sums + line * kThreads + thread_index());
    return total;
  }

  const IndexArguments& a_;
  const IndexCall& call_;
  SplitTask task_;
};

TW_KERNEL(tw_index, IndexArguments, IndexTask)

}  // namespace tw::gpu
