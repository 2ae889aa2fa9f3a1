// A product of attention whose terms are a head's columns, such as Sᵀ = K Qᵀ. The task's own rows
// are the result's columns, and one block of the streamed rows after another are its rows.
//
// `Own` has a count, and address(i) for each of the task's rows; past the count, that of the last.
#pragma once

#include "gpu/kernels/heads.h"
#include "gpu/kernels/main_loop.h"

namespace tw::gpu {

template <class Value>
using Parked = decltype(parked(*static_cast<const Value*>(nullptr)));

constexpr int kWaveRows = kOwnRows / kWaves;

// The offsets of the next streamed rows, if they are in pages. They lie in LDS, and go round.
constexpr unsigned kPageRing = 128;
struct PageRing {
  Index offsets[kPageRing];
};

struct StreamedRows {
  Address first;
  Index row_stride, column_stride;
  int width;
  Index count;
  const PageRing* ring = nullptr;
  bool paged = false;  // Then the row stride is zero.
};

// The part of a Stage's source that follows the pages.
struct Paging {
  const PageRing* ring;
  bool paged;
  unsigned position = 0;

  TW_INLINE Index ring_offset(int row) const {
    return load_shared(ring->offsets + (position + row) % kPageRing);
  }
};

// A head of up to Width: the own rows stay in registers, and each block is fetched whole, a block
// ahead.
template <class T, int Rows, int Width, class RowCodec = PlainCodec<T, Fetch::along_terms>>
class ResidentScores {
 public:
  using Codec = RowCodec;
  using Result = Sums<T, Rows, kWaveRows>;
  using Shared = SharedTile<LeftOrder<T, Rows>, Rows, Width / kPerChunk<T>, Fetch::along_terms>;

  template <class Own>
  TW_INLINE ResidentScores(const Own& own, const StreamedRows& rows, Shared& shared,
                           const Codec& codec = {})
      : shared_(shared),
        source_{{rows.first, rows.row_stride, Codec::kStoredBytes, Rows, rows.width},
                {rows.ring, rows.paged},
                rows.count},
        stage_(source_, codec) {
    stage_.fetch(source_);
    TW_UNROLL for (int j = 0; j < Result::kColumns; ++j) {
      const Address row = own.address(wave_index() * kWaveRows + fresh(Result::column(j)));
      TW_UNROLL for (int block = 0; block < kBlocks; ++block) {
        const int term = fresh(Result::first_row(0)) + block * LeftOrder<T, Rows>::kBand;
        own_[j][block] = load_global<Chunk>(or_zeros(term < rows.width, row + term * kBytes<T>));
      }
    }
    // Or the waits for these would stand in the main loop.
    TW_UNROLL for (int j = 0; j < Result::kColumns; ++j) {
      TW_UNROLL for (Chunk& chunk : own_[j]) chunk = fresh(chunk);
    }
  }

  // All waves call this, between the block's barriers. Only those that see the block finish it.
  template <class Own>
  TW_INLINE void begin_block(const Own& /*own*/, Result& /*scores*/) {
    stage_.commit(shared_);
    source_.consumed += Rows * source_.row_stride;
    source_.position += Rows;
    source_.rows_left -= Rows;
    stage_.fetch(source_);
  }

  // Sharing an operand between lanes may double it. `Frugal` does so anew for each block.
  template <bool Frugal = false>
  TW_INLINE void finish_block(Result& scores) {
    scores.accumulate(shared_, 0, [&](int j, unsigned block, int step) {
      if constexpr (Frugal) own_[j][block] = fresh(own_[j][block]);
      return Mma<T>::share(own_[j][block], step);
    });
  }

  TW_INLINE void locate() { stage_.locate(source_); }

 private:
  static constexpr int kBlocks = Width / LeftOrder<T, Rows>::kBand;

  // Moves down the rows, where other sources move along the terms.
  struct RowSource : MatrixSource, Paging {
    struct Row : MatrixSource::Row {
      int number;
    };
    Index rows_left;

    TW_INLINE Row row(int i) const { return {MatrixSource::row(i), i}; }
    TW_INLINE bool whole(int count) const {
      return (rows_left >= Rows) & MatrixSource::whole(count) & !paged;
    }
    TW_INLINE bool exists(const Row& row, int term, int i) const {
      return (row.number < rows_left) & MatrixSource::exists(row, term, i);
    }
    TW_INLINE Index page_offset(const Row& row, int /*term*/, int /*i*/) const {
      return ring_offset(fresh(row.number));
    }
  };

  Shared& shared_;
  RowSource source_;
  Stage<T, Shared, RowSource, Codec> stage_;
  Chunk own_[Result::kColumns][kBlocks];
};

// Any width and any strides: for each block, both operands go through the main loop.
template <class T, int Rows, Fetch How, class RowCodec = PlainCodec<T, How>>
class StreamedScores {
 public:
  using Codec = RowCodec;
  using Result = Sums<T, Rows, kWaveRows>;
  using Shared = OperandTiles<T, Rows, kOwnRows, How, How>;

  template <class Own>
  TW_INLINE StreamedScores(const Own& /*own*/, const StreamedRows& rows, Shared& shared,
                           const Codec& codec = {})
      : rows_(rows), shared_(shared), codec_(codec) {}

  template <class Own>
  TW_INLINE void begin_block(const Own& own, Result& scores) {
    const Index position = Index{block_++} * Rows;
    BlockSource left{
        {rows_.first + position * rows_.row_stride, rows_.row_stride, rows_.column_stride,
         static_cast<int>(min(rows_.count - position, Rows)), rows_.width},
        {rows_.ring, rows_.paged, static_cast<unsigned>(position)}};
    const Heads& tensor = own.tensor();
    OwnSource<Own> right{{0, tensor.row_stride, tensor.column_stride, own.count, rows_.width}, own};
    const int steps = (rows_.width + kStepTerms<T> - 1) / kStepTerms<T>;
    const auto advance = [&] {
      left.advance(kStepTerms<T>);
      right.advance(kStepTerms<T>);
    };
    main_loop(scores, 0, wave_index() * kWaveRows, shared_, left, right, steps, advance, codec_);
  }

  template <bool Frugal = false>
  TW_INLINE static void finish_block(Result& /*scores*/) {}

 private:
  struct BlockSource : MatrixSource {
    Paging paging;
    TW_INLINE Row row(int i) const {
      return {MatrixSource::row(i).start + (paging.paged ? paging.ring_offset(i) : 0)};
    }
  };

  template <class Own>
  struct OwnSource : MatrixSource {
    const Own& own;
    TW_INLINE Row row(int i) const { return {own.address(i)}; }
  };

  Parked<StreamedRows> rows_;
  Shared& shared_;
  Codec codec_;
  unsigned block_ = 0;
};

// The left operand of a product whose terms are the streamed rows, such as Vᵀ in Oᵀ = Vᵀ Pᵀ.
struct FactorSource : MatrixSource, Paging {
  TW_INLINE explicit FactorSource(const StreamedRows& of)
      : MatrixSource{of.first, of.column_stride, of.row_stride, of.width,
                     of.width > 0 ? of.count : 0},
        Paging{of.ring, of.paged} {}

  TW_INLINE bool whole(int count) const { return MatrixSource::whole(count) & !paged; }
  TW_INLINE Index page_offset(const Row& /*row*/, int term, int i) const {
    return ring_offset(term + i);
  }
  TW_INLINE void advance(int count) {
    MatrixSource::advance(count);
    position += count;
  }
};

// A block of 8 KiB leaves registers for the next one, and LDS for several workgroups.
template <class T, int Width>
constexpr int kResidentRows = 8192 / (Width * kBytes<T>);

}  // namespace tw::gpu
