// Carries an operand's tile from memory to LDS through registers, so that the loads of the next
// tile are in flight while this one is multiplied.
//
// A source says where the tile's rows are:
//   rows                  how many exist; the rest repeat the last, and reach no output
//   row(i)                a Row, whose `start` is its first term's address. Asked for by locate()
//   seek(row, term)       moves the Row on to the term where a piece starts
//   has(row), offset()    for the current step: false for a row of zeros; what to add to `start`
//   whole(count)          whether all of the step's `count` terms exist, in every row
//   exists(row, term, i)  if not, whether the ith from that one does; the others are zero
//   page_offset(row, term, i)   optional: if `paged`, what else to add there. No step is then whole
//   term_stride           between the terms of a piece
//   rows_adjacent()
#pragma once

#include "core/dtype.h"
#include "gpu/kernels/tile.h"

namespace tw::gpu {

TW_INLINE Index magnitude(Index x) { return x < 0 ? -x : x; }

// What most sources start from: some rows of a matrix, `count` terms at a time.
struct MatrixSource {
  struct Row {
    Address start;
  };

  Address data;
  Index row_stride, term_stride;
  int rows;
  Index terms_left, consumed = 0;

  TW_INLINE Row row(int i) const { return {data + i * row_stride}; }
  TW_INLINE void seek(Row& row, int term) const { row.start += term * term_stride; }
  TW_INLINE static bool has(const Row& /*row*/) { return true; }
  TW_INLINE Index offset() const { return consumed; }
  TW_INLINE bool exists(const Row& /*row*/, int term, int i) const {
    return i < static_cast<int>(min(terms_left, 1 << 20)) - term;
  }
  TW_INLINE bool whole(int count) const { return terms_left >= count; }
  TW_INLINE bool rows_adjacent() const { return magnitude(row_stride) < magnitude(term_stride); }

  TW_INLINE void advance(int count) {
    consumed += count * term_stride;
    terms_left -= count;
  }
};

// A codec loads a piece, and later makes it into chunks of T. This one is for a tensor of T.
//   load(loaded[], addresses[], source, row, term)
//   decode(loaded[], i, term)    the ith chunk that was loaded, or the one that was gathered
//   with_decoder(body)           in place of that: calls body(what has decode), to branch only once
template <class T, Fetch How>
struct PlainCodec {
  using Loaded = std::conditional_t<How == Fetch::gather, typename T::Bits, Chunk>;
  static constexpr int kStoredBytes = kBytes<T>;

  PlainCodec() = default;
  TW_INLINE explicit PlainCodec(DType /*stored*/) {}

  template <int Loads>
  TW_INLINE static void load(Loaded (&to)[Loads], const Address (&from)[Loads],
                             const auto&... /*place*/) {
    TW_UNROLL for (int i = 0; i < Loads; ++i) to[i] = load_global<Loaded>(from[i]);
  }

  // Elements are joined only now, since joining them waits for their loads.
  TW_INLINE static Chunk decode(const Loaded* loaded, int i, int /*term*/) {
    if constexpr (How == Fetch::gather) {
      Vector<Loaded, kPerChunk<T>> elements;
      TW_UNROLL for (int n = 0; n < kPerChunk<T>; ++n) elements[n] = loaded[n];
      return as<Chunk>(elements);
    } else {
      return loaded[i];
    }
  }
};

// A thread carries a few pieces. A piece is one chunk of a row; or, fetched along the rows, one
// word of each of a chunk's worth of rows.
template <class T, class Tile, class Source, class Codec = PlainCodec<T, Tile::kFetch>>
class Stage {
 public:
  TW_INLINE explicit Stage(const Source& source, const Codec& codec = {}) : codec_(codec) {
    locate(source);
  }

  // Calling this again in each step frees the registers of the addresses in between.
  TW_INLINE void locate(const Source& source) {
    const unsigned thread = fresh(thread_index()) % kThreads;
    TW_UNROLL for (int p = 0; p < kPieces; ++p) {
      const unsigned piece = (thread + p * kThreads) % kAllPieces;
      places_[p] = kTransposes ? place_words(piece) : place_chunk(piece, source);
      const int row = kTransposes ? places_[p].row : Tile::Order::row(places_[p].row);
      const int last = source.rows - (kTransposes ? kPerChunk<T> : 1);
      rows_[p] = source.row(row < last ? row : last);
      source.seek(rows_[p], static_cast<int>(places_[p].term));
    }
  }

  TW_INLINE void fetch(const Source& source) {
    Address from[kPieces][kLoads];
    TW_UNROLL for (int p = 0; p < kPieces; ++p) {
      Address at = rows_[p].start + source.offset();
      if constexpr (kGathers) at = fresh(at);
      const bool has_row = source.has(rows_[p]);
      TW_UNROLL for (int i = 0; i < kLoads; ++i, at += source.term_stride) {
        from[p][i] = or_zeros(has_row, at);
      }
    }
    if (!source.whole(Tile::kChunks * kPerChunk<T>)) {
      keep_order();  // Keeps this a branch, which most steps skip.
      TW_UNROLL for (int p = 0; p < kPieces; ++p) {
        const int term = static_cast<int>(fresh(places_[p].term));
        if constexpr (requires { source.paged; }) {
          if (source.paged) {
            TW_UNROLL for (int i = 0; i < kLoads; ++i) {
              from[p][i] += source.page_offset(rows_[p], term, i);
            }
          }
        }
        TW_UNROLL for (int i = 0; i < kLoads; ++i) {
          from[p][i] = or_zeros(source.exists(rows_[p], term, i), from[p][i]);
        }
      }
    }
    TW_UNROLL for (int p = 0; p < kPieces; ++p) {
      codec_.load(loaded_[p], from[p], source, rows_[p], static_cast<int>(places_[p].term));
    }
  }

  TW_INLINE void commit(Tile& tile) const {
    if constexpr (requires { codec_.decode(loaded_[0], 0, 0); }) {
      commit(tile, codec_);
    } else {
      codec_.with_decoder([&](const auto& decoder) { commit(tile, decoder); });
    }
  }

 private:
  TW_INLINE void commit(Tile& tile, const auto& decoder) const {
    if (kAllPieces < kThreads && thread_index() >= kAllPieces) return;
    TW_UNROLL for (int p = 0; p < kPieces; ++p) {
      const auto [row, term] = places_[p];
      Chunk chunk = decoder.decode(loaded_[p], 0, static_cast<int>(term));
      if constexpr (kTransposes) {
        const Chunk last =
            kLoads == 1 ? chunk : decoder.decode(loaded_[p], kLoads - 1, static_cast<int>(term));
        TW_UNROLL for (int i = 0; i < kPerChunk<T>; ++i) {
          // The bits of the slot that the XOR leaves alone become constant offsets.
          const unsigned known = Tile::Order::slot(i);
          Chunk* to =
              tile.at(known & ~7U, Tile::Order::slot(row) + (known & 6), term / kPerChunk<T>) +
              (known & 1);
          store_shared(reinterpret_cast<Word*>(to) + term / kPerWord<T> % 4,
                       Mma<T>::staged(transposed_word(chunk, last, i)));
        }
      } else {
        TW_UNROLL for (int i = 0; i < 4; ++i) chunk[i] = Mma<T>::staged(chunk[i]);
        store_shared(tile.at(0, row, term / kPerChunk<T>), chunk);
      }
    }
  }

  static constexpr bool kTransposes = Tile::kFetch == Fetch::along_rows;
  static constexpr bool kGathers = Tile::kFetch == Fetch::gather;
  static constexpr int kLoads = kGathers ? kPerChunk<T> : kTransposes ? kPerWord<T> : 1;
  static constexpr unsigned kAllPieces = Tile::kRows * Tile::kChunks / (kTransposes ? kLoads : 1);
  static constexpr int kPieces = ceil_div(kAllPieces, kThreads);

  // For a piece that is a chunk, `row` is its slot in the tile.
  struct Place {
    unsigned row, term;
  };

  // Four lanes read 64 consecutive bytes, and eight write two rows.
  TW_INLINE static Place place_chunk(unsigned piece, const Source& source) {
    if (kGathers && source.rows_adjacent()) {
      return {piece % Tile::kRows, piece / Tile::kRows * kPerChunk<T>};
    }
    const unsigned chunk = piece % 4 + piece / 8 % (Tile::kChunks / 4) * 4;
    return {piece / (2 * Tile::kChunks) * 2 + piece / 4 % 2, chunk * kPerChunk<T>};
  }

  // Four lanes read 64 consecutive bytes. 32 lanes write two chunks' words of four rows, and those
  // two chunks are the pair whose XOR moves them to the banks that the four rows leave free.
  TW_INLINE static Place place_words(unsigned piece) {
    constexpr bool kNeighbours = (Tile::Order::slot(kPerChunk<T>) == 4) == (Tile::swizzle(1) == 2);
    constexpr unsigned kRowChunks = Tile::kRows / kPerChunk<T>, kRowGroups = kRowChunks / 4;
    if constexpr (kRowGroups == 0) {  // The tile is under 64 bytes across.
      return {piece % kRowChunks * kPerChunk<T>, piece / kRowChunks * kPerWord<T>};
    } else {
      const unsigned near = piece / 16 % 2, far = piece / 32 % 2;
      const unsigned chunk =
          (kNeighbours ? near + 2 * far : 2 * near + far) + piece / 64 / kRowGroups * 4;
      return {(piece % 4 + piece / 64 % kRowGroups * 4) * kPerChunk<T>,
              chunk * kPerChunk<T> + piece / 4 % 4 * kPerWord<T>};
    }
  }

  TW_INLINE static Word transposed_word(Chunk first, Chunk second, int i) {
    if constexpr (kPerWord<T> == 1) return first[i];
    return pair_halves(first[i / 2], second[i / 2], i % 2);
  }

  Codec codec_;
  Place places_[kPieces];
  typename Source::Row rows_[kPieces];
  typename Codec::Loaded loaded_[kPieces][kLoads];
};

}  // namespace tw::gpu
