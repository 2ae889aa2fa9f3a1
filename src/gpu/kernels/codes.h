// Narrow floats in registers: to the types that every matrix instruction takes, and back to memory.
#pragma once

#include "core/narrow.h"
#include "gpu/kernels/mma.h"
#include "gpu/kernels/runs.h"
#include "gpu/kernels/scalars.h"

namespace tw::gpu {

using EightCodes = Vector<Word, 2>;  // Those of E2M1 fill only the first word.

// Eight values, exactly, as fp16 that `gain` is yet to multiply.
struct ScaledHalves {
  Chunk halves;
  float gain = 1;

  TW_INLINE ScaledHalves(DType dtype, EightCodes codes) {
    if (dtype == DType::kE4m3) {
      TW_UNROLL for (int i = 0; i < 4; ++i) {
        // The sign is now also in the exponent's top bit, which should be set in a NaN alone. Only
        // a NaN carries into it.
        const Word moved =
            as<Word>(Shorts(high_bytes(codes[i / 2], i % 2 * 2, i % 2 * 2 + 1) >> 1));
        halves[i] = moved ^ ((moved + 0x00800080) & 0x40004000);
      }
      gain = 0x1p8F;
    } else if (dtype == DType::kE5m2) {
      TW_UNROLL for (int i = 0; i < 4; ++i) {
        halves[i] = as<Word>(high_bytes(codes[i / 2], i % 2 * 2, i % 2 * 2 + 1));
      }
    } else if (dtype == DType::kE2m1) {
      TW_UNROLL for (int i = 0; i < 4; ++i) {
        halves[i] = as<Word>(Shorts(high_bytes(codes[0], i, i) << Shorts{4, 0} >> 3)) & 0x8e008e00;
      }
      gain = 0x1p14F;
    } else {
      const NarrowFormat format =
          dtype == DType::kE4m3Fnuz ? format_of(DType::kE4m3Fnuz) : format_of(DType::kE5m2Fnuz);
      float values[8];
      TW_UNROLL for (int i = 0; i < 8; ++i) {
        values[i] = format.widen<float>(codes[i / 4] >> i % 4 * 8 & 0xff);
      }
      halves = make_chunk<F16>(values);
    }
  }

  // Every narrow float is exact in both 16-bit types.
  template <class T>
  TW_INLINE Chunk exactly() const {
    if constexpr (__is_same(T, F16)) {
      return as<Chunk>(as<Vector<_Float16, 8>>(halves) * static_cast<_Float16>(gain));
    } else {
      return times<T, truncated>(1);
    }
  }

  template <class T, Word (*Narrow)(const float*) = T::weights>
  TW_INLINE Chunk times(float scale) const {
    float values[8];
    TW_UNROLL for (int i = 0; i < 8; ++i) {
      values[i] = __builtin_fmaf(element<F16>(halves, i), scale * gain, 0);
    }
    return make_chunk<T, Narrow>(values);
  }

 private:
  using Shorts = Vector<std::int16_t, 2>;

  // Two of the word's bytes, each at the top of a half.
  TW_INLINE static Shorts high_bytes(Word word, int first, int second) {
    return as<Shorts>(pick_bytes(word, first << 8 | second << 24 | kZeroByte * 0x00010001));
  }
  TW_INLINE static Word truncated(const float* x) {
    return pair_halves(as<Word>(x[0]), as<Word>(x[1]), 1);
  }
};

// AMD's targets that multiply FP8 also have an instruction that widens their own form of it.
#if defined(TW_FP8_IS_FNUZ) && !defined(__NVPTX__)
#define TW_OWN_E4M3 (TW_FP8_IS_FNUZ ? DType::kE4m3Fnuz : DType::kE4m3)

template <class Pack>
TW_INLINE Chunk widen_own_e4m3(EightCodes codes, const Pack& pack) {
  const auto low = static_cast<int>(codes[0]), high = static_cast<int>(codes[1]);
  return {pack(__builtin_amdgcn_cvt_pk_f32_fp8(low, false)),
          pack(__builtin_amdgcn_cvt_pk_f32_fp8(low, true)),
          pack(__builtin_amdgcn_cvt_pk_f32_fp8(high, false)),
          pack(__builtin_amdgcn_cvt_pk_f32_fp8(high, true))};
}
#endif

// To fp16 or bf16, exactly.
template <class T>
TW_INLINE Chunk widen_codes(DType dtype, EightCodes codes) {
#ifdef TW_OWN_E4M3
  if (dtype == TW_OWN_E4M3) {
    return widen_own_e4m3(codes, [](Vector<float, 2> x) {
      return __is_same(T, F16) ? as<Word>(__builtin_amdgcn_cvt_pkrtz(x[0], x[1]))
                               : pair_halves(as<Word>(x[0]), as<Word>(x[1]), 1);
    });
  }
#endif
  return ScaledHalves(dtype, codes).exactly<T>();
}

template <class T>
TW_INLINE Chunk widen_codes(DType dtype, EightCodes codes, float scale) {
#ifdef TW_OWN_E4M3
  if (dtype == TW_OWN_E4M3) {
    return widen_own_e4m3(codes, [&](Vector<float, 2> x) {
      const float scaled[] = {x[0] * scale, x[1] * scale};
      return T::weights(scaled);
    });
  }
#endif
  return ScaledHalves(dtype, codes).times<T>(scale);
}

// Stores a run of codes, which come `PerByte` to a byte.
template <int PerByte = 1, int Count>
TW_INLINE void store_codes(const Run& run, const Word (&codes)[Count]) {
  constexpr int kPerWord = 4 * PerByte, kBits = 32 / kPerWord, kWords = Count / kPerWord;
  Vector<Word, kWords> words = {};
  TW_UNROLL for (int i = 0; i < Count; ++i) words[i / kPerWord] |= codes[i] << i % kPerWord * kBits;
  if (run.in_chunks) return store_global(run.start, words);
  TW_UNROLL for (int i = 0; i < 4 * kWords; ++i) {
    const auto byte = static_cast<std::uint8_t>(words[i / 4] >> i % 4 * 8);
    if (i < run.count) store_global(run.start + i * run.stride, byte);
  }
}

// Stores a run in any float type but E2M1.
template <int Count>
TW_INLINE void store_run(const Run& run, DType dtype, const float (&values)[Count]) {
  if (is_float(dtype)) return with_type(dtype, [&]<class T>(T) { run.store<T>(values); });
  const NarrowFormat format = format_of(dtype);
  Word codes[Count];
  TW_UNROLL for (int i = 0; i < Count; ++i) codes[i] = format.narrow<Word>(values[i]);
  store_codes(run, codes);
}

// To be given to widen_scale() once it has arrived.
TW_INLINE Word load_scale(DType dtype, Address from) {
  return dtype == DType::kF32 ? load_global<Word>(from) : load_global<std::uint8_t>(from);
}

TW_INLINE float load_or_one(Address from) { return from != 0 ? load_global<float>(from) : 1; }

TW_INLINE Word higher(Word a, Word b) { return a > b ? a : b; }

// The whole wave calls this, with its magnitude_bits(). A maximum does not depend on the order.
TW_INLINE void raise_amax(Address amax, Word peak) {
  constexpr unsigned kWave = Mma<F16>::kWave;
  TW_UNROLL for (unsigned bit = 1; bit < kWave; bit *= 2) {
    peak = higher(peak, shuffle(peak, thread_index() % kWave ^ bit));
  }
  if (thread_index() % kWave == 0) raise_global(amax, peak);
}

}  // namespace tw::gpu
