#include "cpu/kernels/pack.h"

#include "cpu/kernels/activation.h"
#include "cpu/kernels/codes.h"
#include "cpu/kernels/copy.h"
#include "cpu/kernels/peaks.h"

namespace tw::cpu::TW_ISA {
namespace {

struct WordView : Words {
  TW_INLINE bool runs_across() const { return column_step == 1; }
  TW_INLINE bool runs_down() const { return row_step == 1; }
  TW_INLINE void set(Index i, Index j, float x) const { data[i * row_step + j * column_step] = x; }
  TW_INLINE void set_across(Index i, Index j, Vec x) const { store(data + i * row_step + j, x); }
  TW_INLINE void set_down(Index i, Index j, Vec x) const { store(data + i + j * column_step, x); }
};

// Elements of a row that lie `Gap` apart, as under a stride or among a filter's phases. Loads that
// overlap by one element bring them into different lanes, and read nothing past the last.
template <DType T, int Gap>
struct SpacedView : Elements<T, const std::byte> {
  template <int Load>
  struct Blend {
    static constexpr std::uint32_t lane(int i) { return i % Gap == Load ? kLanes + i : i; }
  };
  struct InOrder {
    static constexpr std::uint32_t lane(int i) { return i * Gap % kLanes + i * Gap / kLanes; }
  };

  TW_INLINE static bool runs_across() { return true; }
  TW_INLINE static bool runs_down() { return false; }
  TW_INLINE Vec get_across(Index i, Index j) const {
    const std::byte* first = this->matrix.at(i, j);
    Vec all = load_elements<T>(first);
    unroll<Gap - 1>([&](auto n) TW_INLINE_LAMBDA {
      const Vec more = load_elements<T>(first + (n + 1) * (kLanes - 1) * size_of(T));
      all = in_register(shuffle<Blend<n + 1>>(all, more));
    });
    return shuffle<InOrder>(all, all);
  }
};

// Returns false, and copies nothing, unless such rows or columns are the best way through.
template <int Gap>
bool pack_spaced(const Source& from, Index rows, Index columns, const Words& to) {
  const Index element = size_of(from.dtype);
  if (from.row_stride == element || from.column_stride == element) return false;
  const bool across = from.column_stride == Gap * element && columns >= kLanes;
  if (!across && (from.row_stride != Gap * element || rows < kLanes)) return false;
  const Words turned{to.data, to.column_step, to.row_step};
  with_dtype(from.dtype, [&](auto dtype) {
    copy(SpacedView<dtype, Gap>{{across ? from : from.transposed()}},
         WordView{across ? to : turned}, across ? rows : columns, across ? columns : rows);
  });
  return true;
}

// Reads nothing between the elements. In an addend, another thread may be writing there.
void pack_exactly(const Source& from, Index rows, Index columns, const Words& to) {
  with_dtype(from.dtype, [&](auto dtype) {
    copy(Elements<dtype, const std::byte>{from}, WordView{to}, rows, columns);
  });
}

// Writes bytes. It is given codes, in the bits of floats.
struct CodeView {
  Destination matrix;

  TW_INLINE bool runs_across() const { return matrix.column_stride == 1; }
  TW_INLINE bool runs_down() const { return matrix.row_stride == 1; }
  TW_INLINE void set(Index i, Index j, float code) const {
    write_unaligned(matrix.at(i, j), static_cast<std::uint8_t>(float_bits(code)));
  }
  TW_INLINE void set_across(Index i, Index j, Vec codes) const {
    const auto halves = __builtin_bit_cast(HalfBits, truncate(as_bits(codes)));
    write_unaligned(matrix.at(i, j), __builtin_convertvector(halves, Bytes));
  }
  TW_INLINE void set_down(Index i, Index j, Vec codes) const { set_across(i, j, codes); }
};

struct MaskView {
  Source matrix;

  TW_INLINE bool runs_across() const { return matrix.column_stride == 1; }
  TW_INLINE bool runs_down() const { return matrix.row_stride == 1; }
  TW_INLINE float get(Index i, Index j) const {
    return *matrix.at(i, j) == std::byte{0} ? -kInfinity : 0;
  }
  TW_INLINE Vec get_across(Index i, Index j) const {
    const auto hidden = read_unaligned<Bytes>(matrix.at(i, j)) == 0;
    return as_floats(__builtin_convertvector(hidden, Bits) & float_bits(-kInfinity));
  }
  TW_INLINE Vec get_down(Index i, Index j) const { return get_across(i, j); }
};

// Column j is the word that holds the bf16 columns 2j and 2j + 1.
struct PairView {
  Source matrix;

  TW_INLINE bool runs_across() const { return matrix.column_stride == 2; }
  TW_INLINE bool runs_down() const { return matrix.row_stride == 2; }
  TW_INLINE std::uint32_t term(Index i, Index j) const {
    return read_unaligned<std::uint16_t>(matrix.at(i, j));
  }
  TW_INLINE float get(Index i, Index j) const {
    return from_bits(term(i, 2 * j) | term(i, 2 * j + 1) << 16);
  }
  TW_INLINE Vec get_across(Index i, Index j) const {
    return read_unaligned<Vec>(matrix.at(i, 2 * j));
  }
  TW_INLINE Vec get_down(Index i, Index j) const {
    return as_floats(zero_extend(read_unaligned<Halves>(matrix.at(i, 2 * j))) |
                     zero_extend(read_unaligned<Halves>(matrix.at(i, 2 * j + 1))) << 16);
  }
};

template <bool Biased>
struct Sums {
  const float* sums;
  Index step;
  const float* row_bias;
  const float* column_bias;

  TW_INLINE static bool runs_across() { return true; }
  TW_INLINE static bool runs_down() { return false; }
  TW_INLINE float get(Index i, Index j) const {
    return Biased ? sums[i * step + j] + column_bias[j] + row_bias[i] : sums[i * step + j];
  }
  TW_INLINE Vec get_across(Index i, Index j) const {
    const Vec sum = load(sums + i * step + j);
    return Biased ? sum + load(column_bias + j) + row_bias[i] : sum;
  }
  TW_INLINE static Vec get_down(Index /*i*/, Index /*j*/) { __builtin_unreachable(); }
};

template <bool Biased>
void write(const Sums<Biased>& sums, Index rows, Index columns, const Destination& to) {
  with_dtype(to.dtype,
             [&](auto dtype) { copy(sums, Elements<dtype, std::byte>{to}, rows, columns); });
}

// A block is small enough for buffers on the stack.
constexpr Index kEpilogueSide = 64;

// Leaves codes, if the output is FP8.
void rescale(float* values, Index width, Index rows, Index columns, const Result& result) {
  const NarrowFormat format = format_of(result.output.dtype);
  const bool narrows = is_fp8(result.output.dtype);
  Rescaling& rescaling = *result.rescaling;
  Peaks peaks = raised(Peaks{}, splat(from_bits(rescaling.peak)));
  for (Index j = 0; j < columns; j += kLanes) {
    for (Index i = 0; i < rows; ++i) {
      float* at = values + i * width + j;
      peaks = raised(peaks, first_lanes(load(at), columns - j));
      const Vec scaled = load(at) * rescaling.factor;
      store(at, narrows ? as_floats(format.narrow<Bits>(scaled)) : scaled);
    }
  }
  rescaling.peak = highest(peaks);
}

bool only_adds_bias(const Result& result) {
  return !result.addend.data && result.activation == Activation::kNone && !result.rescaling;
}

// The whole addend is read before any output is written, since they may be the same memory.
void unpack_block(const float* sums, Index step, Index rows, Index columns, const Result& result) {
  static constexpr float kZeros[kEpilogueSide] = {};
  float bias[kEpilogueSide] = {};
  Sums<true> from{sums, step, kZeros, kZeros};
  if (result.bias.data && result.bias.column_stride == 0) {
    pack<Floats>(result.bias.transposed(), 1, rows, {bias, 0, 1});
    from.row_bias = bias;
  } else if (result.bias.data) {
    pack<Floats>(result.bias, 1, columns, {bias, 0, 1});
    from.column_bias = bias;
  }
  if (only_adds_bias(result)) {
    return write(from, rows, columns, result.output);
  }

  alignas(kLineBytes) float finished[kEpilogueSide * kEpilogueSide];
  const Index width = round_up(columns, kLanes);
  if (!result.addend.data || width != columns) clear(finished, rows * width);
  if (result.addend.data) pack_exactly(result.addend, rows, columns, {finished, width, 1});
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; j += kLanes) {
      float* at = finished + i * width + j;
      store(at, activate(result.activation, from.get_across(i, j) + load(at)));
    }
  }
  if (result.rescaling) rescale(finished, width, rows, columns, result);
  if (is_fp8(result.output.dtype))
    return write_codes(finished, width, rows, columns, result.output);
  write(Sums<false>{finished, width, nullptr, nullptr}, rows, columns, result.output);
}

}  // namespace

template <class Format>
void pack(const Source& from, Index rows, Index terms, const Words& to) {
  const WordView words{to};
  // Short rows that are contiguous on both sides are one long row.
  if (to.column_step == 1 && to.row_step * Format::kTerms == terms &&
      from.row_stride == terms * from.column_stride) {
    terms *= rows;
    rows = 1;
  }
  if constexpr (Format::kTerms == 2) {
    const PairView pairs{from};
    copy(pairs, words, rows, terms / 2);
    if (terms % 2 == 0) return;
    for (Index i = 0; i < rows; ++i) words.set(i, terms / 2, from_bits(pairs.term(i, terms - 1)));
  } else if (from.dtype == DType::kBool) {
    copy(MaskView{from}, words, rows, terms);
  } else if (from.dtype == DType::kE4m3) {
    copy(Fp8View<E4m3Codes>{from, {}}, words, rows, terms);
  } else if (is_fp8(from.dtype)) {
    copy(Fp8View<Fp8Codes>{from, {format_of(from.dtype)}}, words, rows, terms);
  } else if (!pack_spaced<2>(from, rows, terms, to) && !pack_spaced<4>(from, rows, terms, to)) {
    pack_exactly(from, rows, terms, to);
  }
}

template <class Format>
void pack_strips(const Source& from, Index rows, Index terms, float* to, Index strip_words) {
  // Where the source runs across the strips, a few terms at a time keeps its reads sequential.
  const Index batch = from.row_stride == size_of(from.dtype) ? 16 : max(terms, 1);
  for (Index term = 0; term < terms; term += batch) {
    float* strip = to + term / Format::kTerms * kTileColumns;
    for (Index row = 0; row < rows; row += kTileColumns, strip += strip_words) {
      pack<Format>(from.from(row, term), min(kTileColumns, rows - row), min(batch, terms - term),
                   {strip, 1, kTileColumns});
    }
  }
}

void clear_spare_lanes(float* strips, Index lanes, Index words, Index strip_words) {
  if (lanes % kLanes == 0) return;
  float* last =
      strips + lanes / kTileColumns * strip_words + lanes % kTileColumns / kLanes * kLanes;
  for (Index k = 0; k < words; ++k) store(last + k * kTileColumns, Vec{});
}

void unpack(const float* sums, Index step, Index rows, Index columns, const Result& result) {
  if (!result.bias.data && only_adds_bias(result)) {
    return write(Sums<false>{sums, step, nullptr, nullptr}, rows, columns, result.output);
  }
  for (Index i = 0; i < rows; i += kEpilogueSide) {
    for (Index j = 0; j < columns; j += kEpilogueSide) {
      unpack_block(sums + i * step + j, step, min(kEpilogueSide, rows - i),
                   min(kEpilogueSide, columns - j), result.from(i, j));
    }
  }
}

void write_codes(const float* codes, Index step, Index rows, Index columns, const Destination& to) {
  copy(Sums<false>{codes, step, nullptr, nullptr}, CodeView{to}, rows, columns);
}

template void pack<Floats>(const Source&, Index, Index, const Words&);
template void pack_strips<Floats>(const Source&, Index, Index, float*, Index);
#ifdef TW_BF16_DOT
template void pack<Bf16Pairs>(const Source&, Index, Index, const Words&);
template void pack_strips<Bf16Pairs>(const Source&, Index, Index, float*, Index);
#endif

}  // namespace tw::cpu::TW_ISA
