#include "reference/trial_sequences.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "core/error.h"

namespace tw::reference {
namespace {

void write_entry(const Heads& tensor, Index sequence, Index row, Index value) {
  write_integer(tensor.dtype, tensor.at(sequence, 0, row), value);
}

class SequenceFiller {
 public:
  SequenceFiller(const Sequences& all, std::uint64_t seed, Lengths lengths)
      : all_(all), random_(seed), ragged_(lengths == Lengths::kRagged) {}

  // A `longest` of zero is no limit.
  void fill_offsets(const Heads& offsets, Index rows, Index longest) {
    if (!offsets.data) return;
    const Index count = max(all_.count, 1), most = longest > 0 ? longest : rows;
    const auto even = [&](Index i) { return rows / count * i + min(i, rows % count); };
    Index offset = 0;
    for (Index i = 0; i <= all_.count; ++i) {
      const bool moves = ragged_ && i > 0 && i < count;
      offset =
          moves ? pick(max(offset, even(i + 1) - most), min(even(i + 1), offset + most)) : even(i);
      write_entry(offsets, i, 0, offset);
    }
  }

  // `room(sequence)` is the most that its length may be.
  template <class Room>
  void fill_lengths(const Room& room) {
    for (Index i = 0; all_.lengths.data && i < all_.count; ++i) {
      const Index most = max(room(all_.find<HostMemory>(i)), 0);
      write_entry(all_.lengths, i, 0, ragged_ ? pick(0, most) : most);
    }
  }

  // Sequences share pages if there are too few.
  void fill_table(Index pages_each, bool queries_are_added) {
    if (!all_.block_table.data) return;
    std::vector<Index> pages(all_.pages);
    std::iota(pages.begin(), pages.end(), 0);
    std::shuffle(pages.begin(), pages.end(), random_);
    for (Index i = 0; i < all_.count; ++i) {
      const Sequence sequence = all_.find<HostMemory>(i);
      const Index keys = sequence.keys + (queries_are_added ? sequence.queries : 0);
      for (Index entry = 0; entry < pages_each; ++entry) {
        const bool used = entry * all_.page_size < keys && all_.pages > 0;
        write_entry(all_.block_table, i, entry,
                    used ? pages[(i * pages_each + entry) % all_.pages] : -1);
      }
    }
  }

 private:
  // Favours the two ends.
  Index pick(Index least, Index most) {
    const auto kind = random_() % 8;
    if (kind == 0 || least >= most) return least;
    return kind == 1 ? most : least + static_cast<Index>(random_() % (most - least + 1));
  }

  const Sequences& all_;
  std::mt19937_64 random_;
  bool ragged_;
};

void fill(const AttentionProblem& p, const Buffers& data, std::uint64_t seed, Lengths lengths) {
  AttentionCall call = p.call();
  AttentionProblem::bind(call, data);
  SequenceFiller filler(call.sequences, seed, lengths);
  filler.fill_offsets(call.sequences.query_offsets, p.queries(), p.max_queries);
  filler.fill_offsets(call.sequences.key_offsets, p.keys(), p.max_keys);
  filler.fill_lengths([&](const Sequence& s) { return min(s.stored_keys, p.longest().keys); });
  if (p.block_table) filler.fill_table(p.block_table->sizes[1], /*queries_are_added=*/false);
  if (p.seed) write_unaligned(call.seed.data, std::mt19937_64(seed)());
}

void fill(const AppendProblem& p, const Buffers& data, std::uint64_t seed, Lengths lengths) {
  AppendCall call = p.call();
  AppendProblem::bind(call, data);
  const Sequences& all = call.sequences;
  if (p.block_table && p.block_table->elements() > all.pages) {
    throw invalid("pages: a trial needs one for each of the block table's ",
                  p.block_table->elements(), " entries");
  }
  const Index room = p.cos ? min(all.key_rows, call.positions) : all.key_rows;
  SequenceFiller filler(all, seed, lengths);
  filler.fill_offsets(all.query_offsets, all.query_rows, room);
  filler.fill_lengths([&](const Sequence& s) { return room - s.queries; });
  if (p.block_table) filler.fill_table(p.block_table->sizes[1], /*queries_are_added=*/true);
}

}  // namespace

void fill_sequences(const Problem& problem, const Buffers& data, std::uint64_t seed,
                    Lengths lengths) {
  if (const auto* p = std::get_if<AttentionProblem>(&problem)) fill(*p, data, seed, lengths);
  if (const auto* p = std::get_if<AppendProblem>(&problem)) fill(*p, data, seed, lengths);
}

}  // namespace tw::reference
