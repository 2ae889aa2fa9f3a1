// Products with few rows. Each element of b is used only a few times, so packing it would cost as
// much as the arithmetic. These kernels read b where it lies, in memory order, and pack only a.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/pack.h"
#include "cpu/kernels/prefetch.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kPackedWords = Index{1} << 16;  // Of a; it stays in the L2 cache.
constexpr Index kChunkWords = 256;

struct FewRowsBuffers {
  alignas(kLineBytes) float a[kPackedWords];
  alignas(kLineBytes) float staged[kTileRows * padded_step(kChunkWords)];
  alignas(kLineBytes) float sums[kMaxStreamRows * kBlockColumns];
};

// Calls body(first term, terms), at least once, so that an empty sum still writes its zeros.
template <class Body>
TW_INLINE void for_each_depth_block(Index depth, Index block, const Body& body) {
  Index first = 0;
  do {
    body(first, min(block, depth - first));
    first += block;
  } while (first < depth);
}

// The lanes run along the sum: each tile holds the dot products of Rows rows and Columns columns.
template <DType T, int Rows, int Columns>
[[gnu::noinline]] void dot_tile(const float* a, Index a_step, const Source b, Index terms,
                                float* sums, bool add) {
  constexpr Index kVectorBytes = kLanes * size_of(T), kAhead = 512;
  const Index vectors = terms / kLanes;
  Tile<Floats, Rows, Columns> tile;
  tile.accumulate(
      0, vectors,
      [&](Index i, Index k) TW_INLINE_LAMBDA { return load(a + i * a_step + k * kLanes); },
      [&](Index k, Index j) TW_INLINE_LAMBDA {
        const std::byte* from = b.at(0, j) + k * kVectorBytes;
        prefetch(from, kAhead);
        return load_elements<T>(from);
      });
  tile.for_each([&](Index i, Index j, Vec lanes) TW_INLINE_LAMBDA {
    float sum = sum_lanes(lanes);
    for (Index k = vectors * kLanes; k < terms; ++k) {
      sum += a[i * a_step + k] * load_element<T>(b.at(k, j));
    }
    float& total = sums[i * kBlockColumns + j];
    total = add ? total + sum : sum;
  });
}

// The transposed product: b's columns are the tile's rows, and a's rows lie across the lanes.
// Multiplies one chunk of them, and meanwhile fetches the chunk that lies `ahead` bytes further on.
template <class Format, int Columns, int Vectors>
[[gnu::noinline]] void stream_tile(const float* columns, Index column_step, Strip a, Index words,
                                   const Source b, Index ahead, float* sums, Index step, bool add) {
  const auto left = [&](Index i, Index k)
                        TW_INLINE_LAMBDA { return splat(columns[i * column_step + k]); };
  const bool in_place = static_cast<const void*>(columns) == b.data;
  const Index word_bytes = Format::kTerms * b.row_stride;
  Tile<Format, Columns, Vectors> tile;
  Index k = 0;
  for (; k + kLineWords <= words; k += kLineWords) {
    const auto next = [&](Index j) TW_INLINE_LAMBDA {
      return reinterpret_cast<std::uintptr_t>(b.at(0, j)) + ahead + k * word_bytes;
    };
    // Columns that are read in place may share sets of the L1 cache, so their next chunk waits in
    // L2.
    if (in_place) {
      unroll<Columns>([&](auto j) TW_INLINE_LAMBDA { prefetch<2>(next(j)); });
    } else {
      unroll<Columns>([&](auto j) TW_INLINE_LAMBDA { prefetch<3>(next(j)); });
    }
    tile.accumulate(k, k + kLineWords, left, a);
  }
  tile.accumulate(k, words, left, a);
  tile.save(sums, step, add);
}

template <class Format>
void stream_columns_as(const MatmulTask& task, FewRowsBuffers& buffers) {
  constexpr Index kChunk = kChunkWords * Format::kTerms;
  const Index step = round_up(task.rows, kLanes);
  const Index block = kPackedWords / round_up(task.rows, kTileColumns) / kChunkWords * kChunk;
  // Anything but aligned fp32 is first converted, a chunk at a time.
  const bool in_place = task.b.dtype == DType::kF32 && task.b.row_stride == 4 &&
                        reinterpret_cast<std::uintptr_t>(task.b.data) % 4 == 0;
  const Index column_step = in_place ? task.b.column_stride / 4 : padded_step(kChunkWords);

  for_each_depth_block(task.depth, block, [&](Index first_term, Index terms) {
    const Index words = words_for<Format>(terms), strip_words = words * kTileColumns;
    clear_spare_lanes(buffers.a, task.rows, words, strip_words);
    pack_strips<Format>(task.a.from(0, first_term), task.rows, terms, buffers.a, strip_words);

    for_each_row_tile(task.columns, [&](Index column, auto columns) {
      for_each_depth_block(terms, kChunk, [&](Index term, Index chunk) {
        const Source b = task.b.from(first_term + term, column);
        const float* from = in_place ? reinterpret_cast<const float*>(b.data) : buffers.staged;
        if (!in_place)
          pack<Format>(b.transposed(), columns, chunk, {buffers.staged, column_step, 1});
        const Index ahead = term + chunk < terms ? chunk * b.row_stride
                                                 : columns * b.column_stride - term * b.row_stride;
        for (Index row = 0; row < task.rows; row += kTileColumns) {
          const Strip a{buffers.a + row * words + term / Format::kTerms * kTileColumns};
          with_strip_vectors(task.rows - row, [&](auto vectors) {
            stream_tile<Format, columns, vectors>(from, column_step, a, words_for<Format>(chunk), b,
                                                  ahead, buffers.sums + column * step + row, step,
                                                  first_term + term > 0);
          });
        }
      });
    });
  });
  unpack(buffers.sums, step, task.columns, task.rows, task.result.transposed());
}

// Sweeps a few of b's rows from end to end: as many streams as the hardware prefetcher follows.
constexpr Index kSweepTerms = 8;

template <DType T, int Rows>
[[gnu::noinline]] void sweep_rows(const float* a, const Source b, Index terms, Index columns,
                                  float* sums, bool add) {
  const auto left = [&](Index i, Index k)
                        TW_INLINE_LAMBDA { return splat(a[i * kChunkWords + k]); };
  Index column = 0;
  for (; column + kTileColumns <= columns; column += kTileColumns) {
    Tile<Floats, Rows, kTileVectors> tile;
    tile.accumulate(0, terms, left, [&](Index k, Index j) TW_INLINE_LAMBDA {
      const std::byte* from = b.at(k, 0) + (column + j * kLanes) * size_of(T);
      if (j * kLanes * size_of(T) % kLineBytes == 0) prefetch(from, kSweepTerms * b.row_stride);
      return load_elements<T>(from);
    });
    tile.save(sums + column, kBlockColumns, add);
  }
  if (column == columns) return;
  float ragged[kSweepTerms * kTileColumns] = {};
  pack<Floats>(b.from(0, column), terms, columns - column, {ragged, kTileColumns, 1});
  Tile<Floats, Rows, kTileVectors> tile;
  tile.accumulate(0, terms, left, Strip{ragged});
  tile.save(sums + column, kBlockColumns, add);
}

}  // namespace

void dot_columns(const MatmulTask& task, std::byte* scratch) {
  constexpr Index kBlock = kPackedWords / kMaxDotRows / 2, kStep = padded_step(kBlock);
  auto& buffers = buffers_in<FewRowsBuffers>(scratch);
  for_each_depth_block(task.depth, kBlock, [&](Index first_term, Index terms) {
    pack<Floats>(task.a.from(0, first_term), task.rows, terms, {buffers.a, kStep, 1});
    with_dtype(task.b.dtype, [&](auto dtype) {
      with_constant<kMaxDotRows>(task.rows, [&](auto rows) {
        constexpr int kColumns = rows < 3 ? 4 : 3;  // What fits in sixteen registers.
        const auto tile = [&](Index column, auto columns) {
          dot_tile<dtype, rows, columns>(buffers.a, kStep, task.b.from(first_term, column), terms,
                                         buffers.sums + column, first_term > 0);
        };
        Index column = 0;
        for (; column + kColumns <= task.columns; column += kColumns) {
          tile(column, Constant<kColumns>{});
        }
        for (; column < task.columns; ++column) tile(column, Constant<1>{});
      });
    });
  });
  unpack(buffers.sums, kBlockColumns, task.rows, task.columns, task.result);
}

void stream_columns(const MatmulTask& task, std::byte* scratch) {
  with_format(task.b.dtype, [&]<class Format>(Format) {
    stream_columns_as<Format>(task, buffers_in<FewRowsBuffers>(scratch));
  });
}

void stream_rows(const MatmulTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<FewRowsBuffers>(scratch);
  // Each chunk is summed apart and then added to the total, to keep long sums accurate.
  float* total = buffers.sums;
  for_each_depth_block(task.depth, kChunkWords, [&](Index first_term, Index terms) {
    float* sums = first_term == 0 ? total : total + kTileRows * kBlockColumns;
    pack<Floats>(task.a.from(0, first_term), task.rows, terms, {buffers.a, kChunkWords, 1});
    with_dtype(task.b.dtype, [&](auto dtype) {
      with_constant<kTileRows>(task.rows, [&](auto rows) {
        for_each_depth_block(terms, kSweepTerms, [&](Index term, Index count) {
          sweep_rows<dtype, rows>(buffers.a + term, task.b.from(first_term + term, 0), count,
                                  task.columns, sums, term > 0);
        });
      });
    });
    if (sums == total) return;
    for (Index i = 0; i < task.rows * kBlockColumns; i += kBlockColumns) {
      for (Index j = i; j < i + task.columns; j += kLanes) {
        store(total + j, load(total + j) + load(sums + j));
      }
    }
  });
  unpack(total, kBlockColumns, task.rows, task.columns, task.result);
}

}  // namespace tw::cpu::TW_ISA
