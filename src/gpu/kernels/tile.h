// Tiles: operands in workgroup memory (LDS), and sums in registers.
#pragma once

#include "gpu/kernels/mma.h"

namespace tw::gpu {

// The order in which a right operand's rows lie in the slots of its tile.
struct RightOrder {
  TW_INLINE static constexpr unsigned row(unsigned slot) { return slot; }
  TW_INLINE static constexpr unsigned slot(unsigned row) { return row; }
};

// A left operand's rows are dealt to the slots so that a lane's sums come in runs of consecutive
// rows, a chunk long where the tile and the instruction allow. A run is stored with one
// instruction, or is the next product's operand as is.
template <class T, int Rows>
struct LeftOrder {
  using M = Mma<T>;
  static constexpr unsigned kRun = max(min(Rows / M::kGroups, kPerChunk<T>), M::kSums);
  static constexpr unsigned kBand = kRun * M::kGroups;

  TW_INLINE static constexpr unsigned row(unsigned slot) {
    const unsigned tile = slot % kBand / M::kSide;
    const unsigned group = slot / M::kRowsByGroup % M::kGroups,
                   sum = slot / M::kRowsBySum % M::kSums;
    return slot / kBand * kBand + group * kRun + tile * M::kSums + sum;
  }
  TW_INLINE static constexpr unsigned slot(unsigned row) {
    const unsigned group = row % kBand / kRun, tile = row % kRun / M::kSums, sum = row % M::kSums;
    return row / kBand * kBand + tile * M::kSide + group * M::kRowsByGroup + sum * M::kRowsBySum;
  }
};

// LDS serves eight chunks a cycle, if they lie in different eighths of its 128-byte width. A tile
// is stored chunk by chunk, so eight slots' chunks do; the XOR makes that true of two slots' four
// chunks too, which is how they are written. A tile that is written transposed also skips a place
// after every eight slots. Neighbouring groups of lanes read chunks that are `Apart`, and their
// XORs must keep a slot in the same half of its eight.
template <class RowOrder, int Rows, int Chunks, Fetch How, int Apart = 1>
struct SharedTile {
  using Order = RowOrder;
  static constexpr unsigned kRows = Rows, kChunks = Chunks;
  static constexpr Fetch kFetch = How;

  TW_INLINE static constexpr unsigned swizzle(unsigned chunk) {
    return Apart == 1 ? chunk % 4 * 2 : chunk % 2 * 4 + (chunk & 2);
  }

  // `first` is a multiple of eight. Kept apart, it becomes the instruction's constant offset.
  TW_INLINE Chunk* at(unsigned first, unsigned slot, unsigned chunk) {
    return chunks + first / 8 * kEightSlots + chunk * kPitch + (slot ^ swizzle(chunk)) +
           slot / 8 * (kEightSlots - 8);
  }

  // What an Mma trait reads one of its tiles through.
  TW_INLINE auto reader(unsigned first_slot, unsigned first_chunk) {
    return [=, this](unsigned slot, unsigned chunk) {
      return load_shared(at(first_slot, slot, first_chunk + chunk));
    };
  }

  static constexpr unsigned kEightSlots = How == Fetch::along_rows ? 9 : 8;
  static constexpr unsigned kPitch = round_up(Rows / 8 * kEightSlots, 8);
  Chunk chunks[Chunks * kPitch];
};

// A wave's block of sums. Each lane holds kRuns runs of rows in each of kColumns columns.
template <class T, int Rows, int Columns>
class Sums {
  using M = Mma<T>;
  static constexpr int kBand = LeftOrder<T, Rows>::kBand;

 public:
  using Element = T;
  static constexpr int kRun = LeftOrder<T, Rows>::kRun, kRuns = Rows / kBand;
  static constexpr int kColumns = Columns / M::kSide;
  static_assert(kRuns * kBand == Rows && kColumns * M::kSide == Columns);

  TW_INLINE static int first_row(int run) { return run * kBand + M::group() * kRun; }
  TW_INLINE static int column(int j) { return j * M::kSide + M::position(); }

  // sums += left · rightᵀ, where right(j, block, step) is the operand for the jth tile of columns.
  template <class Left, class Right>
  TW_INLINE void accumulate(Left& left, unsigned first_slot, const Right& right) {
    TW_UNROLL for (unsigned block = 0; block < Left::kChunks / M::kBlockChunks; ++block) {
      _Pragma("nounroll") for (int step = 0; step < M::kSteps; ++step) {
        typename M::Right columns[kColumns];
        TW_UNROLL for (int j = 0; j < kColumns; ++j) columns[j] = right(j, block, step);
        const auto read = [&](int i) {
          return M::left(left.reader(first_slot + i * M::kSide, block * M::kBlockChunks), step);
        };
        auto rows = read(0);
        TW_UNROLL for (int i = 0; i < kTiles; ++i) {
          const auto next = i + 1 < kTiles ? read(i + 1) : rows;
          keep_reads_ahead();
          M::multiply(tiles_[i], rows, columns);
          rows = next;
        }
      }
    }
  }

  // The ith of this lane's sums in column j, counting through its runs.
  TW_INLINE float get(int i, int j) const { return tiles_[i / M::kSums][j][i % M::kSums]; }
  TW_INLINE void set(int i, int j, float value) { tiles_[i / M::kSums][j][i % M::kSums] = value; }

  // Replaces each sum of column j by change(i, sum).
  TW_INLINE void update(int j, const auto& change) {
    TW_UNROLL for (int i = 0; i < kRuns * kRun; ++i) set(i, j, change(i, get(i, j)));
  }

  // The same, a vector at a time, for which some GPUs have packed instructions.
  TW_INLINE void update_vectors(int j, const auto& change) {
    TW_UNROLL for (int i = 0; i < kTiles; ++i) tiles_[i][j] = change(tiles_[i][j]);
  }

  // Or the compiler may move the multiplies past a branch, and hold their operands until then.
  TW_INLINE void finish_here() {
    TW_UNROLL for (int j = 0; j < kColumns; ++j) {
      TW_UNROLL for (int i = 0; i < kTiles; ++i) tiles_[i][j] = fresh(tiles_[i][j]);
    }
  }

  // For a loop that is not unrolled. Registers cannot be indexed, so this branches to the run.
  TW_INLINE void copy_run(int run, int j, float (&values)[kRun]) const {
    const unsigned chosen = 1U << (j * kRuns + run);
    TW_UNROLL for (int each = 0; each < kColumns * kRuns; ++each) {
      if ((chosen >> each & 1) == 0) continue;
      TW_UNROLL for (int i = 0; i < kRun; ++i) {
        values[i] = fresh(get(each % kRuns * kRun + i, each / kRuns));
      }
    }
  }

  template <Word (*Narrow)(const float*)>
  TW_INLINE Chunk chunk(int run, int j) const {
    float values[kRun];
    TW_UNROLL for (int i = 0; i < kRun; ++i) values[i] = get(run * kRun + i, j);
    return make_chunk<T, Narrow>(values);
  }

  // Stores column j's rows that are below `rows`. Row 0 is at `to`.
  TW_INLINE void store(int j, Address to, Index stride, bool in_chunks, int rows) const {
    TW_UNROLL for (int run = 0; run < kRuns; ++run) {
      const int row = fresh(first_row(0)) + run * kBand;
      store_elements<T>(to + row * stride, stride, in_chunks, chunk<T::narrow>(run, j), rows - row);
    }
  }

 private:
  static constexpr int kTiles = Rows / M::kSide;
  typename M::Sums tiles_[kTiles][kColumns] = {};
};

}  // namespace tw::gpu
