// Where each sequence's queries and keys lie: in a batch, packed end to end, or in pages.
//
// Offsets, lengths and page numbers in a GPU's memory cannot be checked without waiting for it, so
// each is clamped as it is read. `Memory::integer(address, dtype)` reads one.
#pragma once

#include "core/heads.h"
#include "core/visibility.h"

namespace tw {

struct HostMemory {
  TW_INLINE static Index integer(const std::byte* at, DType dtype) {
    return read_integer(dtype, at);
  }
};

struct Sequence {
  Index index = 0;
  Index first_query = 0, queries = 0;  // Rows of q.
  Index first_key = 0, keys = 0;       // Rows of k or, with pages, places in the table's row.
  Index stored_keys = 0;               // With the padding that follows them.
};

// A key's place in a tensor: the arguments of Heads::at.
struct KeyPlace {
  Index sequence, row;
  bool exists = true;  // False if the page number had to be clamped.
};

// One of the blocks that each sequence's rows are cut into.
struct RowBlock {
  Index sequence, number;
};

struct Sequences {
  Index count = 0;
  Index query_rows = 0, key_rows = 0;  // Of one sequence, or of all if they are packed.
  Index pages = 0, page_size = 0;      // Both zero without a block table.
  Heads query_offsets{}, key_offsets{}, lengths{}, block_table{};

  template <class Memory>
  TW_INLINE Sequence find(Index index) const {
    const Interval queries = rows_of<Memory>(query_offsets, query_rows, index);
    const Interval stored = rows_of<Memory>(key_offsets, key_rows, index);
    Index keys = stored.size();
    if (lengths.data) keys = clamp(Memory::integer(lengths.at(index), lengths.dtype), 0, keys);
    return {index, queries.begin, queries.size(), stored.begin, keys, stored.size()};
  }

  // `size` is the page's, in any form that take_digit takes.
  template <class Memory, class Size>
  TW_INLINE KeyPlace find_in_pages(Index sequence, Index key, const Size& size) const {
    const Index row = take_digit(key, size);
    const Index page = Memory::integer(block_table.at(sequence, 0, key), block_table.dtype);
    return {clamp(page, 0, pages - 1), row, page >= 0 && page < pages};
  }

  template <class Memory>
  TW_INLINE KeyPlace find_key(const Sequence& sequence, Index key) const {
    if (!block_table.data) return {sequence.index, sequence.first_key + key};
    return find_in_pages<Memory>(sequence.index, key, page_size);
  }

  // Packed sequences are cut into blocks before their lengths are known. The blocks of sequence s
  // start at slot ⌊offset(s) · repeats / block⌋ + s, which leaves it enough, and at most one spare.
  // Each row counts `repeats` times.
  TW_INLINE Index packed_slots(Index rows, Index repeats, Index block) const {
    return count == 0 ? 0 : rows * repeats / block + count;
  }

  template <class Memory>
  TW_INLINE RowBlock find_packed_block(const Heads& offsets, Index rows, Index repeats, Index block,
                                       Index slot) const {
    return search(slot, [&](Index index) __attribute__((always_inline)) {
      return offset<Memory>(offsets, rows, index) * repeats / block + index;
    });
  }

  // The sequence that a packed row of q is in, and its place there.
  template <class Memory>
  TW_INLINE RowBlock find_packed_query(Index row) const {
    return search(row, [&](Index index) __attribute__((always_inline)) {
      return offset<Memory>(query_offsets, query_rows, index);
    });
  }

 private:
  // The last sequence that starts at or before a place, given first_of(sequence).
  template <class FirstOf>
  TW_INLINE RowBlock search(Index place, const FirstOf& first_of) const {
    RowBlock found{0, place};
    for (Index end = count; end - found.sequence > 1;) {
      const Index middle = (found.sequence + end) / 2, first = first_of(middle);
      if (first <= place) {
        found = {middle, place - first};
      } else {
        end = middle;
      }
    }
    return found;
  }

  template <class Memory>
  TW_INLINE static Index offset(const Heads& offsets, Index rows, Index index) {
    return clamp(Memory::integer(offsets.at(index), offsets.dtype), 0, rows);
  }

  template <class Memory>
  TW_INLINE static Interval rows_of(const Heads& offsets, Index rows, Index index) {
    if (!offsets.data) return {0, rows};
    return {offset<Memory>(offsets, rows, index), offset<Memory>(offsets, rows, index + 1)};
  }
};

}  // namespace tw
