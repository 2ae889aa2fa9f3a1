// One tile of a matrix to narrow floats, or back.
#include "cpu/kernels/codes.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/factor.h"
#include "cpu/kernels/peaks.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kStep = padded_step(kQuantizeTile);

struct QuantizeBuffers {
  TilePeaks peaks;
  alignas(kLineBytes) float values[kQuantizeTile * kStep], turned[kQuantizeTile * kStep];
  alignas(kLineBytes) float inverse_scales[kQuantizeTile + kLanes];  // Of one row's columns.
};

template <int First>
struct EverySecond {
  static constexpr std::uint32_t lane(int i) { return 2 * i + First; }
};

class QuantizedTile {
 public:
  QuantizedTile(const QuantizeTask& task, std::byte* scratch)
      : q_(task.quantizer),
        rows_(task.rows),
        columns_(task.columns),
        cells_(ceil_div(columns_.size(), q_.cell_columns)),
        buffers_(buffers_in<QuantizeBuffers>(scratch)) {
    // Zeros raise no peak, and fill the last byte of E2M1.
    const Index whole = columns_.size() / kLanes * kLanes;
    for (Index i = 0; whole < kQuantizeTile && i < rows_.size(); ++i) {
      clear(row(i) + whole, kQuantizeTile - whole);
    }
    const Source values = q_.values.from(rows_.begin, columns_.begin).source();
    pack<Floats>(q_.rotates ? rotated(values) : values, rows_.size(), columns_.size(),
                 {row(0), kStep, 1});
  }

  void measure() const {
    TilePeaks& peaks = buffers_.peaks;
    peaks.of_tile = 0;
    for (Index i = 0; i * q_.cell_rows < rows_.size(); ++i) {
      const Interval rows = Interval{0, rows_.size()}.block(i, q_.cell_rows);
      for (Index j = 0; j < cells_; ++j) {
        const std::uint32_t peak = peaks.of_cells[i][j] = cell_peak(rows, j * q_.cell_columns);
        peaks.of_tile = peak > peaks.of_tile ? peak : peaks.of_tile;
      }
    }
  }

  void cast() const {
    if (q_.amax || q_.finds_scales_in_tile()) measure();
    for (Index i = 0; i < rows_.size(); ++i) {
      if ((i & (q_.cell_rows - 1)) == 0) find_scales(i / q_.cell_rows);
      narrow_row(i);
    }
    const Destination& codes = q_.result.codes;
    write_codes(row(0), kStep, rows_.size(), stored_size(codes.dtype, columns_.size()),
                codes.from(rows_.begin, stored_size(codes.dtype, columns_.begin)));
  }

 private:
  float* row(Index i) const { return buffers_.values + i * kStep; }

  // Transposed, so that each lane takes the transform of one row.
  Source rotated(const Source& values) const {
    float* turned = buffers_.turned;
    for (Index j = 0; j < columns_.size(); ++j) {
      store(turned + j * kStep + rows_.size() / kLanes * kLanes, Vec{});
    }
    pack<Floats>(values.transposed(), columns_.size(), rows_.size(), {turned, kStep, 1});
    for (Index j = 0; j < columns_.size(); j += kHadamardPoints) {
      for (Index i = 0; i < rows_.size(); i += kLanes) {
        float* first = turned + j * kStep + i;
        Vec x[kHadamardPoints];
        unroll<kHadamardPoints>([&](auto n) TW_INLINE_LAMBDA { x[n] = load(first + n * kStep); });
        hadamard(x);
        unroll<kHadamardPoints>([&](auto n) TW_INLINE_LAMBDA { store(first + n * kStep, x[n]); });
      }
    }
    return {reinterpret_cast<const std::byte*>(turned), DType::kF32, 4, 4 * kStep};
  }

  TW_INLINE std::uint32_t cell_peak(Interval rows, Index column) const {
    Peaks peaks{};
    for (Index i = rows.begin; i < rows.end; ++i) {
      const float* cell = row(i) + column;
      if (q_.cell_columns >= kLanes) {
        for (Index j = 0; j < q_.cell_columns; j += kLanes) peaks = raised(peaks, load(cell + j));
      } else {
        for (Index j = 0; j < q_.cell_columns; ++j) peaks = raised(peaks, splat(cell[j]));
      }
    }
    return highest(peaks);
  }

  // For the ith row of cells.
  void find_scales(Index i) const {
    const ScaledMatrix& result = q_.result;
    const Destination& scales = result.scales;
    const float of_tensor = result.tensor_scale ? read_unaligned<float>(result.tensor_scale) : 1;
    const Index block_row = (rows_.begin + i * q_.cell_rows) / result.block_rows;
    Index block = columns_.begin, place = take_digit(block, result.block_columns);
    for (Index j = 0; j < cells_; ++j) {
      float scale = 1;
      if (q_.finds_scales_in_tile()) {
        const std::uint32_t code =
            q_.scale_code(from_bits(buffers_.peaks.of_cells[i][j]), of_tensor);
        if (q_.owns_scales) write_scale(scales.dtype, scales.at(block_row, block), code);
        scale = widen_scale(scales.dtype, code);
      } else if (scales.data) {
        scale = read_number(scales.dtype, scales.at(block_row, block));
      }
      const Vec inverse = splat(inverse_scale(scale * of_tensor));
      for (Index column = 0; column < q_.cell_columns; column += kLanes) {
        store(buffers_.inverse_scales + j * q_.cell_columns + column, inverse);
      }
      place += q_.cell_columns;
      if (place < result.block_columns) continue;
      place = 0;
      ++block;
    }
  }

  TW_INLINE static void write_scale(DType dtype, std::byte* to, std::uint32_t code) {
    if (dtype == DType::kF32) return write_unaligned(to, code);
    write_unaligned(to, static_cast<std::uint8_t>(code));
  }

  // Leaves each byte of the result in the bits of a float.
  void narrow_row(Index i) const {
    float* x = row(i);
    const NarrowFormat format = q_.format;
    const auto narrow = [&](const auto& dither_at) TW_INLINE_LAMBDA {
      for (Index j = 0; j < columns_.size(); j += kLanes) {
        const Vec scaled = load(x + j) * load(buffers_.inverse_scales + j);
        store(x + j, as_floats(format.narrow<Bits>(scaled, dither_at(j))));
      }
    };
    if (q_.seed) {
      const DropoutWords words = q_.random_words(read_integer(DType::kI64, q_.seed));
      const Bits of_row = Bits{} + words.query(rows_.begin + i);
      const Bits of_lanes = __builtin_convertvector(lane_numbers(), Bits) * DropoutWords::kKeyStep;
      narrow([&](Index j) TW_INLINE_LAMBDA {
        return dither<Vec>(of_row, of_lanes + words.key(columns_.begin + j));
      });
    } else {
      narrow([](Index /*j*/) TW_INLINE_LAMBDA { return Vec{}; });
    }
    if (q_.result.codes.dtype != DType::kE2m1) return;
    if (columns_.size() < kQuantizeTile) x[columns_.size()] = 0;
    for (Index j = 0; j < columns_.size(); j += 2 * kLanes) {
      const Vec low = load(x + j), high = load(x + j + kLanes);
      store(x + j / 2, as_floats(as_bits(shuffle<EverySecond<0>>(low, high)) |
                                 as_bits(shuffle<EverySecond<1>>(low, high)) << 4));
    }
  }

  const Quantizer& q_;
  Interval rows_, columns_;
  Index cells_;  // In a row.
  QuantizeBuffers& buffers_;
};

}  // namespace

void measure(const QuantizeTask& task, std::byte* scratch) {
  QuantizedTile(task, scratch).measure();
}

void quantize(const QuantizeTask& task, std::byte* scratch) { QuantizedTile(task, scratch).cast(); }

void dequantize(const QuantizeTask& task, std::byte* scratch) {
  const auto& [q, rows, columns] = task;
  float* values = buffers_in<QuantizeBuffers>(scratch).values;
  const Scales scales = Scales::of(q.result, 0);
  widen_rows({q.result.codes.source(), &scales}, rows, columns, values, kStep);
  unpack(values, kStep, rows.size(), columns.size(), {q.values.from(rows.begin, columns.begin)});
}

}  // namespace tw::cpu::TW_ISA
