// The product with a 2:4 weight, in half the multiplies. The input's rows lie across the lanes, so
// a kept weight only has to pick which term of the strip it multiplies.
//
// No two weights share that load, so the strip must come from the L1 cache. It is a few dozen terms
// deep, and stays there while every column of the block passes over it.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kStripRows = kSparseVectors * kLanes;
constexpr Index kBlockTerms = 384, kBlockKept = kBlockTerms / 2;

struct SparseBuffers {
  alignas(kLineBytes) float strip[kBlockTerms * kStripRows];
  // Both of these are [slice][column][kept]. A slice is the terms of one strip.
  alignas(kLineBytes) float values[kSparseColumns * kBlockKept];
  alignas(kLineBytes) std::uint8_t terms[kSparseColumns * kBlockKept];  // Within the slice.
  alignas(kLineBytes) float sums[kSparseRows * kSparseColumns];         // [strip][column][row]
};

// Both terms for each position of a group, a byte each.
TW_INLINE std::uint64_t spread_positions(std::uint64_t four) {
  four = (four | four << 24) & 0x000000ff000000ffU;
  four = (four | four << 12) & 0x000f000f000f000fU;
  return ((four | four << 6) & 0x0303030303030303U) + 0x0c0c080804040000U;
}

// Takes sixteen terms at a time, for which the packed weight is padded.
void load_slice(const SparseTask& task, Interval terms, float* values, std::uint8_t* places) {
  const Index kept = round_up(terms.size(), 16) / 2;
  pack<Floats>(task.weight.values.from(0, terms.begin / 2).source(), task.columns, kept,
               {values, kept, 1});
  for (Index k = 0; k < 2 * kept; k += 16) {
    const Index term = terms.begin + k;
    const std::byte* from = task.weight.positions.at(term / kWordTerms, 0) + term % kWordTerms / 8;
    for (Index j = 0; j < task.columns; ++j) {
      write_unaligned(
          places + j * kept + k / 2,
          spread_positions(read_unaligned<std::uint16_t>(from + 4 * j)) + k * 0x0101010101010101U);
    }
  }
}

template <int Vectors>
[[gnu::noinline]] void multiply_strip(const float* strip, const float* values,
                                      const std::uint8_t* places, Index kept, Index columns,
                                      float* sums, bool add) {
  constexpr Index kWidth = Index{Vectors} * kLanes;
  for (Index j = 0; j < columns; ++j, values += kept, places += kept, sums += kWidth) {
    Tile<Floats, 1, Vectors> tile;
    tile.accumulate(
        0, kept, [&](Index, Index k) TW_INLINE_LAMBDA { return splat(values[k]); },
        [&](Index k, Index v)
            TW_INLINE_LAMBDA { return load(strip + places[k] * kWidth + v * kLanes); });
    tile.save(sums, 0, add);
  }
}

}  // namespace

void sparse_linear(const SparseTask& task, std::byte* scratch) {
  auto& buffers = buffers_in<SparseBuffers>(scratch);
  const Index widest = round_up(min(task.rows, kStripRows), kLanes);
  const Index slice_terms = clamp(task.strip_bytes / (4 * widest) / 16 * 16, 16, kBlockTerms / 2);
  const Index block_terms = kBlockTerms / slice_terms * slice_terms;
  const Index slice_step = task.columns * slice_terms / 2;
  const Interval all_rows{0, task.rows}, all_terms{0, task.depth};
  if (task.depth == 0) __builtin_memset(buffers.sums, 0, sizeof buffers.sums);

  for (Index block = 0; block * block_terms < task.depth; ++block) {
    const Interval terms = all_terms.block(block, block_terms);
    const Index slices = ceil_div(terms.size(), slice_terms);
    for (Index slice = 0; slice < slices; ++slice) {
      load_slice(task, terms.block(slice, slice_terms), buffers.values + slice * slice_step,
                 buffers.terms + slice * slice_step);
    }
    for (Index strip = 0; strip * kStripRows < task.rows; ++strip) {
      const Interval rows = all_rows.block(strip, kStripRows);
      const Index width = round_up(rows.size(), kLanes), padded = round_up(terms.size(), 16);
      if (width != rows.size() || padded != terms.size()) {
        clear(buffers.strip, padded * width);
      }
      pack<Floats>(task.input.from(rows.begin, terms.begin), rows.size(), terms.size(),
                   {buffers.strip, 1, width});
      with_constant<kSparseVectors>(width / kLanes, [&](auto vectors) {
        for (Index slice = 0; slice < slices; ++slice) {
          multiply_strip<vectors>(buffers.strip + slice * slice_terms * width,
                                  buffers.values + slice * slice_step,
                                  buffers.terms + slice * slice_step,
                                  min(slice_terms, padded - slice * slice_terms) / 2, task.columns,
                                  buffers.sums + rows.begin * task.columns, block + slice > 0);
        }
      });
    }
  }
  for (Index strip = 0; strip * kStripRows < task.rows; ++strip) {
    const Interval rows = all_rows.block(strip, kStripRows);
    unpack(buffers.sums + rows.begin * task.columns, round_up(rows.size(), kLanes), task.columns,
           rows.size(), task.result.from(rows.begin, 0).transposed());
  }
}

}  // namespace tw::cpu::TW_ISA
