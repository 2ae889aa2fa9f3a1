// A tile of a matrix to narrow floats, or back. A thread takes a few strips, each of which is
// sixteen consecutive values of a row of the result.
#include "gpu/kernels/codes.h"
#include "gpu/kernels/heads.h"
#include "gpu/kernels/partials.h"
#include "gpu/kernels/quantize_arguments.h"

namespace tw::gpu {

class QuantizeTask {
 public:
  TW_INLINE explicit QuantizeTask(const QuantizeArguments& a)
      : a_(a), tile_(SplitTask(a.pass).tile), q_(a.side[take_digit(tile_, a.sides)]) {
    Index down = tile_;
    const Index across = take_digit(down, a.column_tiles);
    first_row_ = (q_.is_transpose ? across : down) * kQuantizeTile;
    first_column_ = (q_.is_transpose ? down : across) * kQuantizeTile;
  }

  TW_INLINE void run() const {
    if (a_.step == QuantizeStep::kClear || a_.step == QuantizeStep::kSettle) return renew_amaxes();
    if (a_.step == QuantizeStep::kDequantize) return dequantize();
    const bool casts = a_.step == QuantizeStep::kCast;
    if (!casts && !q_.owns_scales) return;
    const bool finds_peaks = !casts || q_.finds_scales_in_tile();
    const Word* peaks = finds_peaks ? find_peaks(/*of_whole=*/!casts) : nullptr;
    casts ? cast(peaks) : raise_blocks(peaks);
  }

 private:
  static constexpr int kStrip = kHadamardPoints, kAcross = kQuantizeTile / kStrip;
  static constexpr int kStrips = kQuantizeTile * kAcross;
  using Values = float[kStrip];

  struct Strip {
    unsigned number;  // In the tile, row by row.
    Index row, column;
    int count;  // Of the values that exist.
  };
  struct Tables {
    Word peaks[2][kStrips];
  };

  TW_INLINE static Address address(const void* pointer) {
    return reinterpret_cast<Address>(pointer);
  }
  TW_INLINE static Address address(const Destination& matrix, Index row, Index column) {
    return address(matrix.data) + row * matrix.row_stride + column * matrix.column_stride;
  }
  TW_INLINE Address scale_address(Index row, Index column) const {
    take_digit(row, q_.block_rows);
    take_digit(column, q_.block_columns);
    return address(q_.result.scales, row, column);
  }
  TW_INLINE bool strips_share_scales() const { return q_.cell_columns >= kStrip; }

  // Neighbouring lanes read neighbouring memory.
  TW_INLINE void for_each_strip(const auto& body) const {
    const bool down = q_.values.row_stride == size_of(q_.values.dtype);
    _Pragma("nounroll") for (unsigned n = thread_index(); n < kStrips; n += kThreads) {
      const unsigned number = down ? n % kQuantizeTile * kAcross + n / kQuantizeTile : n;
      const Index row = first_row_ + number / kAcross;
      const Index column = first_column_ + number % kAcross * kStrip;
      body(Strip{number, row, column,
                 static_cast<int>(row < q_.rows ? clamp(q_.columns - column, 0, kStrip) : 0)});
    }
  }

  TW_INLINE Run values_of(const Strip& strip) const {
    return {address(q_.values, strip.row, strip.column), q_.values.column_stride, strip.count,
            q_.values_in_chunks};
  }
  TW_INLINE Run codes_of(const Strip& strip) const {
    const Destination& codes = q_.result.codes;
    return {address(codes, strip.row, stored_size(codes.dtype, strip.column)), codes.column_stride,
            static_cast<int>(stored_size(codes.dtype, strip.count)), q_.codes_in_chunks};
  }

  // Returns their peak.
  TW_INLINE Word load(Values& x, const Strip& strip) const {
    TW_UNROLL for (float& value : x) value = -0.0F;  // Adding to it keeps the sign of a zero.
    with_type(q_.values.dtype, [&]<class T>(T) { values_of(strip).add_to<T>(x); });
    if (q_.rotates) hadamard(x);
    Word peak = 0;
    TW_UNROLL for (const float value : x) peak = higher(peak, magnitude_bits(value));
    return peak;
  }

  // Here a task has one amax for each thread.
  TW_INLINE void renew_amaxes() const {
    const bool clears = a_.step == QuantizeStep::kClear;
    Index index = tile_ * kThreads + thread_index();
    if (index == 0 && clears && q_.amax) store_global(address(q_.amax), 0.0F);
    if (const Address at = address(q_.result.tensor_scale); index == 0 && q_.measures_tensor()) {
      store_global(at, clears ? 0 : q_.tensor_scale_for(load_global<float>(at)));
    }
    if (!q_.measures_blocks() || index >= q_.scales) return;
    const Index column = take_digit(index, q_.scale_columns);
    const Address at = address(q_.result.scales, index, column);
    store_global(at, clears ? 0 : q_.scale_code(load_global<float>(at)));
  }

  // Returns a table in LDS with the peak of each strip's cell.
  TW_INLINE const Word* find_peaks(bool of_whole) const {
    Word *peaks = shared<Tables>().peaks[0], *other = shared<Tables>().peaks[1];
    Word of_thread = 0;
    for_each_strip([&](const Strip& strip) {
      Values x;
      const Word peak = load(x, strip);
      store_shared(peaks + strip.number, peak);
      of_thread = higher(of_thread, peak);
      if (!q_.measures_blocks() || strips_share_scales()) return;
      TW_UNROLL for (int i = 0; i < kStrip; ++i) {
        if (i >= strip.count) continue;
        raise_global(scale_address(strip.row, strip.column + i), magnitude_bits(x[i]));
      }
    });
    if (of_whole && q_.measures_tensor()) raise_amax(address(q_.result.tensor_scale), of_thread);
    barrier();
    for (unsigned bits = cell_bits(); bits != 0; bits &= bits - 1) {
      const unsigned bit = bits & -bits;
      TW_UNROLL for (unsigned first = 0; first < kStrips; first += kThreads) {
        const unsigned n = first + thread_index();
        store_shared(other + n, higher(load_shared(peaks + n), load_shared(peaks + (n ^ bit))));
      }
      barrier();
      Word* const filled = other;
      other = peaks;
      peaks = filled;
    }
    return peaks;
  }

  // The bits in which the numbers of a cell's strips differ.
  TW_INLINE unsigned cell_bits() const {
    return strips_share_scales() ? (q_.cell_rows - 1) * kAcross + q_.cell_columns / kStrip - 1 : 0;
  }
  TW_INLINE bool leads_cell(const Strip& strip) const { return (strip.number & cell_bits()) == 0; }

  TW_INLINE void raise_blocks(const Word* peaks) const {
    if (!q_.measures_blocks() || !strips_share_scales()) return;
    for_each_strip([&](const Strip& strip) {
      if (strip.count == 0 || !leads_cell(strip)) return;
      raise_global(scale_address(strip.row, strip.column), load_shared(peaks + strip.number));
    });
  }

  // Multiplies each value by use(its stored scale).
  TW_INLINE void apply_scales(Values& x, const Strip& strip, const auto& use) const {
    const Destination& scales = q_.result.scales;
    const auto factor = [&](int i) {
      if (!scales.data) return use(1.0F);
      const Address at = scale_address(strip.row, strip.column + min(i, strip.count - 1));
      return use(widen_scale(scales.dtype, load_scale(scales.dtype, at)));
    };
    const float first = factor(0);
    TW_UNROLL for (int i = 0; i < kStrip; ++i) x[i] *=
        i == 0 || strips_share_scales() ? first : factor(i);
  }

  TW_INLINE void cast(const Word* peaks) const {
    const float of_tensor = load_or_one(address(q_.result.tensor_scale));
    Word of_thread = 0;
    for_each_strip([&](const Strip& strip) {
      if (strip.count == 0) return;
      Values x;
      of_thread = higher(of_thread, load(x, strip));
      if (q_.finds_scales_in_tile()) {
        const DType dtype = q_.result.scales.dtype;
        const Word code = q_.scale_code(as<float>(load_shared(peaks + strip.number)), of_tensor);
        if (q_.owns_scales && leads_cell(strip)) {
          const Address to = scale_address(strip.row, strip.column);
          dtype == DType::kF32 ? store_global(to, code)
                               : store_global(to, static_cast<std::uint8_t>(code));
        }
        const float inverse = inverse_scale(widen_scale(dtype, code) * of_tensor);
        TW_UNROLL for (float& value : x) value *= inverse;
      } else {
        apply_scales(x, strip, [&](float scale) { return inverse_scale(scale * of_tensor); });
      }
      store(x, strip);
    });
    if (q_.amax) raise_amax(address(q_.amax), of_thread);
  }

  TW_INLINE void store(const Values& x, const Strip& strip) const {
    Values dithers = {};
    if (q_.seed) {
      const DropoutWords words = q_.random_words(LaneMemory::integer(q_.seed, DType::kI64));
      TW_UNROLL for (int i = 0; i < kStrip; ++i) {
        dithers[i] = dither<float>(words.query(strip.row), words.key(strip.column + i));
      }
    }
    Word codes[kStrip];
    TW_UNROLL for (int i = 0; i < kStrip; ++i) codes[i] = q_.format.narrow<Word>(x[i], dithers[i]);
    if (q_.result.codes.dtype == DType::kE2m1) return store_codes<2>(codes_of(strip), codes);
    store_codes(codes_of(strip), codes);
  }

  TW_INLINE void dequantize() const {
    const float of_tensor = load_or_one(address(q_.result.tensor_scale));
    const bool packed = q_.result.codes.dtype == DType::kE2m1;
    for_each_strip([&](const Strip& strip) {
      if (strip.count == 0) return;
      const Run run = codes_of(strip);
      Chunk bytes = {};
      if (!run.in_chunks) {
        TW_UNROLL for (int i = 0; i < kStrip; ++i) {
          const Address from = or_zeros(i < run.count, run.start + i * run.stride);
          bytes[i / 4] |= Word{load_global<std::uint8_t>(from)} << i % 4 * 8;
        }
      } else if (packed) {
        bytes.lo = load_global<EightCodes>(run.start);
      } else {
        bytes = load_global<Chunk>(run.start);
      }
      Values x;
      TW_UNROLL for (int i = 0; i < kStrip; ++i) {
        const Word half = bytes[i / 8] >> i % 8 * 4 & 15, byte = bytes[i / 4] >> i % 4 * 8 & 0xff;
        x[i] = q_.format.widen<float>(packed ? half : fresh(byte));
      }
      apply_scales(x, strip, [&](float scale) { return scale * of_tensor; });
      with_type(q_.values.dtype, [&]<class T>(T) { values_of(strip).store<T>(x); });
    });
  }

  const QuantizeArguments& a_;
  Index tile_;
  const QuantizedSide& q_;
  Index first_row_, first_column_;
};

TW_KERNEL(tw_quantize, QuantizeArguments, QuantizeTask)

}  // namespace tw::gpu
