// Products with few rows. Each element of b is used only a few times, so packing it would cost as
// much as the arithmetic. These kernels read b where it lies, in memory order, and pack only a.
#include "cpu/kernels/codes.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/factor.h"
#include "cpu/kernels/prefetch.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kPackedWords = Index{1} << 16;  // Of a; it stays in the L2 cache.
constexpr Index kChunkWords = 256;
constexpr Index kDotTerms = kPackedWords / kMaxDotRows / 2, kDotStep = padded_step(kDotTerms);
constexpr int kMaxDotColumns = 4;

struct FewRowsBuffers {
  alignas(kLineBytes) float a[kPackedWords];
  alignas(kLineBytes) float staged[kTileRows * padded_step(kChunkWords)];
  alignas(kLineBytes) float sums[kMaxStreamRows * kBlockColumns];
};
static_assert(sizeof(FewRowsBuffers) <= kScratchBytes / 2, "the solver uses the other half");

// Calls body(first term, terms), at least once, so that an empty sum still writes its zeros.
template <class Body>
TW_INLINE void for_each_depth_block(Index depth, Index block, const Body& body) {
  Index first = 0;
  do {
    body(first, min(block, depth - first));
    first += block;
  } while (first < depth);
}

// Some terms of a few of b's columns, for a dot tile.
template <DType T>
struct FloatColumns {
  static constexpr Index kVectors = 1;  // That are read together.
  Source b;

  TW_INLINE void select(const Factor& factor, Interval columns, Interval terms) {
    b = factor.from(columns.begin, terms.begin);
  }
  TW_INLINE Vec vector(Index j, Index k, Index /*which*/) const {
    const std::byte* from = b.at(j, 0) + k * size_of(T);
    prefetch(from, 512);
    return load_elements<T>(from);
  }
  TW_INLINE float element(Index j, Index k) const { return load_element<T>(b.at(j, k)); }
};

template <class Codes>
struct NarrowColumns {
  static constexpr Index kVectors = 2;
  Codes codes;
  Source b{};
  int block_bits = 0;
  float gains[kMaxDotColumns][kDotTerms / kLeastDotBlock];  // Each block's scale, times kGain.

  explicit NarrowColumns(Codes reader) : codes(reader) {}

  TW_INLINE void select(const Factor& factor, Interval columns, Interval terms) {
    const Scales& scales = *factor.scales;
    b = factor.from(columns.begin, terms.begin);
    block_bits = __builtin_ctzll(scales.block_terms);
    for (Index j = 0; j < columns.size(); ++j) {
      const Index block_row = (scales.first_row + columns.begin + j) / scales.block_rows;
      read_scales(scales, block_row, blocks_of(scales, terms), Codes::kGain, gains[j]);
    }
  }
  TW_INLINE Vec vector(Index j, Index k, Index half) const {
    constexpr int kPackingBits = std::is_same_v<Codes, E2m1Codes> ? 1 : 0;
    if (half == 0) prefetch(b.at(j, 0) + (k >> kPackingBits), kMaxDotColumns * b.row_stride);
    const Index in_block = 2 * kLanes <= kLeastDotBlock ? k : k + half * kLanes;
    return of_pair(codes, b.at(j, 0), k, half) * gains[j][in_block >> block_bits];
  }
  TW_INLINE float element(Index j, Index k) const {
    return read_number(b.dtype, b.at(j, k >> packing_bits(b.dtype)), k) *
           (gains[j][k >> block_bits] / Codes::kGain);
  }
};

// The lanes run along the sum: each tile holds the dot products of Rows rows and Columns columns.
template <int Rows, int Columns, class B>
[[gnu::noinline]] void dot_tile(const float* a, const B& b, Index terms, float* sums, bool add) {
  constexpr Index kStep = B::kVectors * kLanes;
  const Index in_vectors = terms / kStep * kStep;
  Tile<Floats, Rows, Columns> tile;
#pragma GCC unroll 2
  for (Index k = 0; k < in_vectors; k += kStep) {
    tile.accumulate(
        0, B::kVectors,
        [&](Index i, Index v) TW_INLINE_LAMBDA { return load(a + i * kDotStep + k + v * kLanes); },
        [&](Index v, Index j) TW_INLINE_LAMBDA { return b.vector(j, k, v); });
  }
  float totals[Rows][Columns];
  tile.for_each([&](Index i, Index j, Vec lanes)
                    TW_INLINE_LAMBDA { totals[i][j] = sum_lanes(lanes); });
  for (Index j = 0; j < Columns; ++j) {
    for (Index k = in_vectors; k < terms; ++k) {
      const float element = b.element(j, k);
      for (Index i = 0; i < Rows; ++i) totals[i][j] += a[i * kDotStep + k] * element;
    }
    for (Index i = 0; i < Rows; ++i) {
      float& total = sums[i * kBlockColumns + j];
      total = add ? total + totals[i][j] : totals[i][j];
    }
  }
}

template <class B>
void dot_all_columns(B& b, const MatmulTask& task, Interval terms, FewRowsBuffers& buffers) {
  with_constant<kMaxDotRows>(task.rows, [&](auto rows) {
    constexpr int kColumns = rows < 3 ? kMaxDotColumns : 3;  // What fits in sixteen registers.
    const auto tile = [&](Index column, auto columns) {
      b.select(Factor::right(task), {column, column + columns}, terms);
      dot_tile<rows, columns>(buffers.a, b, terms.size(), buffers.sums + column, terms.begin > 0);
    };
    Index column = 0;
    for (; column + kColumns <= task.columns; column += kColumns) {
      tile(column, Constant<kColumns>{});
    }
    for (; column < task.columns; ++column) tile(column, Constant<1>{});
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
  const Factor right = Factor::right(task);
  const Index step = round_up(task.rows, kLanes);
  const Index block = kPackedWords / round_up(task.rows, kTileColumns) / kChunkWords * kChunk;
  // Anything but aligned fp32 is first converted, a chunk at a time.
  const bool in_place = task.b.dtype == DType::kF32 && task.b.row_stride == 4 &&
                        reinterpret_cast<std::uintptr_t>(task.b.data) % 4 == 0;
  const Index column_step = in_place ? task.b.column_stride / 4 : padded_step(kChunkWords);

  for_each_depth_block(task.depth, block, [&](Index first_term, Index terms) {
    const Index words = words_for<Format>(terms), strip_words = words * kTileColumns;
    clear_spare_lanes(buffers.a, task.rows, words, strip_words);
    pack_strips<Format>(Factor::left(task), {0, task.rows}, {first_term, first_term + terms},
                        buffers.a, strip_words);

    for_each_row_tile(task.columns, [&](Index column, auto columns) {
      for_each_depth_block(terms, kChunk, [&](Index term, Index chunk) {
        const Interval some = Interval{0, chunk}.shifted(first_term + term);
        const Source b = right.from(column, some.begin).transposed();
        const float* from = in_place ? reinterpret_cast<const float*>(b.data) : buffers.staged;
        if (!in_place) {
          pack<Format>(right, {column, column + columns}, some, buffers.staged, column_step);
        }
        const Index ahead = term + chunk < terms
                                ? right.stored(chunk) * b.row_stride
                                : columns * b.column_stride - right.stored(term) * b.row_stride;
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
  auto& buffers = buffers_in<FewRowsBuffers>(scratch);
  for_each_depth_block(task.depth, kDotTerms, [&](Index first_term, Index count) {
    const Interval terms{first_term, first_term + count};
    pack<Floats>(Factor::left(task), {0, task.rows}, terms, buffers.a, kDotStep);
    const auto multiply = [&](auto&& b) { dot_all_columns(b, task, terms, buffers); };
    if (task.b_scales) {
      with_codes(task.b.dtype, [&](auto codes) { multiply(NarrowColumns(codes)); });
    } else {
      with_dtype(task.b.dtype, [&](auto dtype) { multiply(FloatColumns<dtype>{}); });
    }
  });
  unpack(buffers.sums, kBlockColumns, task.rows, task.columns, task.result);
}

void stream_columns(const MatmulTask& task, std::byte* scratch) {
  with_format(Factor::right(task).dtype(), [&]<class Format>(Format) {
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
