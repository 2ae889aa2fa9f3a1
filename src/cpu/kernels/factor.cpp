#include "cpu/kernels/factor.h"

#include "cpu/kernels/codes.h"

namespace tw::cpu::TW_ISA {
namespace {

// Calls body(row, terms, scale) for each run of a row that shares a scale.
template <class Body>
TW_INLINE void for_each_block(const Scales& scales, Interval rows, Interval terms,
                              const Body& body) {
  constexpr Index kAtOnce = 64;
  float each[kAtOnce];
  const Interval blocks = blocks_of(scales, terms);
  Index block_row = scales.first_row + rows.begin;
  Index place = take_digit(block_row, scales.block_rows);
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Index at = (block - blocks.begin) % kAtOnce;
      if (at == 0)
        read_scales(scales, block_row, {block, min(block + kAtOnce, blocks.end)}, 1, each);
      body(row, Interval{0, terms.end}.block(block, scales.block_terms).within(terms), each[at]);
    }
    if (++place < scales.block_rows) continue;
    place = 0;
    ++block_row;
  }
}

template <class Codes>
void widen_codes(const Codes codes, const Factor& factor, Interval rows, Interval terms, float* to,
                 Index step) {
  const Source matrix = factor.matrix;
  for_each_block(*factor.scales, rows, terms, [&](Index row, Interval run, float scale) {
    const std::byte* from = matrix.at(row, 0);
    float* values = to + (row - rows.begin) * step;
    Index k = run.begin;
    if (matrix.column_stride == 1 && (k & packing_bits(matrix.dtype)) == 0) {
      const float gain = scale * Codes::kGain;
      for (; k + 2 * kLanes <= run.end; k += 2 * kLanes) {
        const Vec first = of_pair(codes, from, k, 0), second = of_pair(codes, from, k, 1);
        store(values + (k - terms.begin), first * gain);
        store(values + (k - terms.begin) + kLanes, second * gain);
      }
      if (k + kLanes <= run.end) {
        store(values + (k - terms.begin), codes.vector(from, k) * gain);
        k += kLanes;
      }
    }
    for (; k < run.end; ++k) {
      values[k - terms.begin] = read_number(matrix.dtype, factor.from(row, k).data, k) * scale;
    }
  });
}

}  // namespace

void read_scales(const Scales& scales, Index block_row, Interval blocks, float gain, float* to) {
  const Source all = scales.of_blocks;
  const float factor = scales.of_tensor * gain;
  Index i = 0;
  if (all.data && all.column_stride == size_of(all.dtype)) {
    const std::byte* run = all.at(block_row, blocks.begin);
    for (; i + kLanes <= blocks.size(); i += kLanes) {
      store(to + i, scale_vector(all.dtype, run, i) * factor);
    }
  }
  for (; i < blocks.size(); ++i) {
    to[i] =
        all.data ? read_number(all.dtype, all.at(block_row, blocks.begin + i)) * factor : factor;
  }
}

void widen_rows(const Factor& factor, Interval rows, Interval terms, float* to, Index step) {
  if (terms.empty()) return;
  const DType dtype = factor.matrix.dtype;
  if (dtype == DType::kE2m1 || (is_fp8(dtype) && factor.matrix.column_stride == 1)) {
    return with_codes(dtype,
                      [&](auto codes) { widen_codes(codes, factor, rows, terms, to, step); });
  }
  pack<Floats>(factor.from(rows.begin, terms.begin), rows.size(), terms.size(), {to, step, 1});
  for_each_block(*factor.scales, rows, terms, [&](Index row, Interval run, float scale) {
    if (scale == 1) return;
    float* values = to + (row - rows.begin) * step + (run.begin - terms.begin);
    Index k = 0;
    for (; k + kLanes <= run.size(); k += kLanes) store(values + k, load(values + k) * scale);
    for (; k < run.size(); ++k) values[k] *= scale;
  });
}

void widen_strips(const Factor& factor, Interval rows, Interval terms, float* to,
                  Index strip_words) {
  constexpr Index kTerms = 4096 / kTileColumns, kStep = padded_step(kTerms);
  alignas(kLineBytes) float staged[kTileColumns * kStep];
  const Source floats{reinterpret_cast<const std::byte*>(staged), DType::kF32, 4 * kStep, 4};
  for (Index strip = 0; strip * kTileColumns < rows.size(); ++strip) {
    const Interval lanes = rows.block(strip, kTileColumns);
    for (Index slice = 0; slice * kTerms < terms.size(); ++slice) {
      const Interval some = terms.block(slice, kTerms);
      widen_rows(factor, lanes, some, staged, kStep);
      pack<Floats>(floats, lanes.size(), some.size(),
                   {to + strip * strip_words + slice * kTerms * kTileColumns, 1, kTileColumns});
    }
  }
}

}  // namespace tw::cpu::TW_ISA
