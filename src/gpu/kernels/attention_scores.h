// The first product of attention, Sᵀ = K Qᵀ, for one block of keys after another.
#pragma once

#include "gpu/kernels/main_loop.h"

namespace tw::gpu {

constexpr int kWaveQueries = kTaskQueries / kWaves;

// A task's rows: the queries of the heads that share one key head.
struct QueryRows {
  const AttentionArguments& a;
  Index batch, kv_head, first;
  int count;

  // Rows past the end repeat the last, and reach no output.
  TW_INLINE Index query(int i) const {
    Index row = first + (i < count ? i : count - 1);
    take_digit(row, a.group_heads);
    return row;
  }

  TW_INLINE Address address(const Heads& tensor, int i) const {
    Index row = first + (i < count ? i : count - 1);
    const Index head = kv_head * a.group_heads.value + take_digit(row, a.group_heads);
    return tensor.data + batch * tensor.batch_stride + head * tensor.head_stride +
           row * tensor.row_stride;
  }

  TW_INLINE Address key_address(const Heads& tensor, Index key) const {
    return tensor.data + batch * tensor.batch_stride + kv_head * tensor.head_stride +
           key * tensor.row_stride;
  }
};

// A head of up to Width: Q stays in registers, and each block of keys is fetched whole, a block
// ahead.
template <class T, int Keys, int Width>
class ResidentScores {
 public:
  using Result = Sums<T, Keys, kWaveQueries>;
  using Shared = SharedTile<LeftOrder<T, Keys>, Keys, Width / kPerChunk<T>, Fetch::along_terms>;

  TW_INLINE ResidentScores(const QueryRows& rows, Shared& shared, Index first_key, Index keys)
      : shared_(shared),
        keys_{{rows.key_address(rows.a.k, first_key), rows.a.k.row_stride, kBytes<T>, Keys,
               rows.a.width},
              keys},
        stage_(keys_) {
    stage_.fetch(keys_);
    TW_UNROLL for (int j = 0; j < Result::kColumns; ++j) {
      const Address query = rows.address(rows.a.q, wave_index() * kWaveQueries + Result::column(j));
      TW_UNROLL for (int block = 0; block < kBlocks; ++block) {
        const int term = Result::first_row(block);
        q_[j][block] = load_global<Chunk>(or_zeros(term < rows.a.width, query + term * kBytes<T>));
      }
    }
  }

  // All waves call this, between the block's barriers. Only those that see its keys finish it.
  TW_INLINE void begin_block(Result& /*scores*/) {
    stage_.commit(shared_);
    keys_.consumed += Keys * keys_.row_stride;
    keys_.keys_left -= Keys;
    stage_.fetch(keys_);
  }

  TW_INLINE void finish_block(Result& scores) {
    scores.accumulate(shared_, 0, [&](int j, unsigned block, int step) {
      return Mma<T>::share(q_[j][block], step);
    });
  }

 private:
  static constexpr int kBlocks = Width / LeftOrder<T, Keys>::kBand;

  // Moves down the rows, where other sources move along the terms.
  struct KeySource : MatrixSource {
    struct Row : MatrixSource::Row {
      int key;
    };
    Index keys_left;

    TW_INLINE Row row(int i) const { return {MatrixSource::row(i), i}; }
    TW_INLINE bool whole(int count) const {
      return (keys_left >= Keys) & MatrixSource::whole(count);
    }
    TW_INLINE bool exists(const Row& row, int term, int i) const {
      return (row.key < keys_left) & MatrixSource::exists(row, term, i);
    }
  };

  Shared& shared_;
  KeySource keys_;
  Stage<T, Shared, KeySource> stage_;
  Chunk q_[Result::kColumns][kBlocks];
};

// Any width and any strides: for each block of keys, Q and K both go through the main loop.
template <class T, int Keys, Fetch How>
class StreamedScores {
 public:
  using Result = Sums<T, Keys, kWaveQueries>;
  using Shared = OperandTiles<T, Keys, kTaskQueries, How, How>;

  TW_INLINE StreamedScores(const QueryRows& rows, Shared& shared, Index first_key, Index keys)
      : rows_(rows),
        shared_(shared),
        next_key_(rows.key_address(rows.a.k, first_key)),
        keys_left_(keys) {}

  TW_INLINE void begin_block(Result& scores) {
    const AttentionArguments& a = reread(rows_.a);  // Scalar registers are scarce here.
    MatrixSource k{next_key_, a.k.row_stride, a.k.column_stride,
                   static_cast<int>(min(keys_left_, Keys)), a.width};
    QuerySource q{{0, a.q.row_stride, a.q.column_stride, rows_.count, a.width}, rows_};
    const int steps = (a.width + kStepTerms<T> - 1) / kStepTerms<T>;
    main_loop(scores, 0, wave_index() * kWaveQueries, shared_, k, q, steps, [&] {
      k.advance(kStepTerms<T>);
      q.advance(kStepTerms<T>);
    });
    next_key_ += Keys * a.k.row_stride;
    keys_left_ -= Keys;
  }

  TW_INLINE static void finish_block(Result& /*scores*/) {}

 private:
  struct QuerySource : MatrixSource {
    const QueryRows& queries;
    TW_INLINE Row row(int i) const { return {queries.address(queries.a.q, i)}; }
  };

  const QueryRows& rows_;
  Shared& shared_;
  Address next_key_;
  Index keys_left_;
};

}  // namespace tw::gpu
