// The codecs with which attention reads a cache of FP8. Its scales are applied to the sums.
#pragma once

#include "gpu/kernels/codes.h"
#include "gpu/kernels/stage.h"

namespace tw::gpu {

// For fp16 and bf16 tiles, from aligned runs of eight.
template <class T>
struct Fp8Cache {
  using Loaded = EightCodes;
  static constexpr int kStoredBytes = 1;
  DType dtype;

  template <int Loads>
  TW_INLINE static void load(Loaded (&to)[Loads], const Address (&from)[Loads],
                             const auto&... /*place*/) {
    TW_UNROLL for (int i = 0; i < Loads; ++i) to[i] = load_global<Loaded>(from[i]);
  }
  TW_INLINE Chunk decode(const Loaded* loaded, int i, int /*term*/) const {
    if (dtype == DType::kE2m1) __builtin_unreachable();
    return widen_codes<T>(dtype, loaded[i]);
  }
};

// An element at a time, from a cache of FP8 or of the tile's own type.
template <class T>
struct AnyCache {
  using Plain = PlainCodec<T, Fetch::gather>;
  using Loaded = Plain::Loaded;
  static constexpr int kEach = kPerChunk<T>;
  DType dtype;

  TW_INLINE void load(Loaded (&to)[kEach], const Address (&from)[kEach],
                      const auto&... place) const {
    if (is_float(dtype)) return Plain::load(to, from, place...);
    TW_UNROLL for (int i = 0; i < kEach; ++i) to[i] = load_global<std::uint8_t>(from[i]);
  }
  TW_INLINE Chunk decode(const Loaded (&loaded)[kEach], int /*i*/, int term) const {
    if (is_float(dtype)) return Plain::decode(loaded, 0, term);
    float values[kEach];
    TW_UNROLL for (int i = 0; i < kEach; ++i) {
      values[i] = format_of(dtype).template widen<float>(Word{loaded[i]});
    }
    return make_chunk<T, T::weights>(values);
  }
};

}  // namespace tw::gpu
