// The element types, and the 16-byte chunks that they travel in.
#pragma once

#include "gpu/kernels/platform.h"

namespace tw::gpu {

template <class Element, int Count>
using Vector __attribute__((ext_vector_type(Count))) = Element;

using Word = std::uint32_t;
using Chunk = Vector<Word, kChunkBytes / 4>;

constexpr float kInfinity = __builtin_inff();

template <class To, class From>
TW_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

// Each type reads element i of a word, and makes a word from consecutive floats. Narrowing rounds
// to nearest even. `weights` is the same, or quicker, for softmax weights and their gradients.
struct F32 {
  using Bits = std::uint32_t;
  TW_INLINE static float widen(Word word, int /*i*/) { return as<float>(word); }
  TW_INLINE static Word narrow(const float* x) { return as<Word>(x[0]); }
  TW_INLINE static Word weights(const float* x) { return narrow(x); }
};

// Stored as fp32, but multiplied with less precision, where the target has a quicker way.
struct Tf32 : F32 {};

struct F16 {
  using Bits = std::uint16_t;
  using Pair = Vector<_Float16, 2>;
  TW_INLINE static float widen(Word word, int i) { return as<Pair>(word)[i]; }
  TW_INLINE static Word narrow(const float* x) {
    return as<Word>(Pair{static_cast<_Float16>(x[0]), static_cast<_Float16>(x[1])});
  }
  TW_INLINE static Word weights(const float* x) { return narrow(x); }
};

// For the matrix instructions of FP8: E4M3 in the target's own form, or E4M3 by E5M2 on the right.
struct Fp8 {
  using Bits = std::uint8_t;
};
struct Fp8ByE5m2 : Fp8 {};

// The same half, 0 for low or 1 for high, of each of two words.
TW_INLINE Word pair_halves(Word first, Word second, int half) {
  using Pair = Vector<std::uint16_t, 2>;
  return as<Word>(Pair{as<Pair>(first)[half], as<Pair>(second)[half]});
}

struct Bf16 {
  using Bits = std::uint16_t;
  TW_INLINE static float widen(Word word, int i) {
    return as<float>(i == 0 ? word << 16 : word & 0xffff0000U);
  }
  TW_INLINE static Word narrow(const float* x) { return pair_halves(round(x[0]), round(x[1]), 1); }
  // Ties round away from zero. A NaN is lost only if its top 17 bits are all set, which neither a
  // bf16 input nor arithmetic gives.
  TW_INLINE static Word weights(const float* x) {
    const auto rounded = [](float value) {
      return as<Word>(__builtin_elementwise_add_sat(as<int>(value), 0x8000));
    };
    return pair_halves(rounded(x[0]), rounded(x[1]), 1);
  }

 private:
  TW_INLINE static Word round(float x) {
    const Word bits = as<Word>(x);
    return __builtin_isnan(x) ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
  }
};

template <class T>
constexpr int kBytes = sizeof(typename T::Bits);
template <class T>
constexpr int kPerWord = 4 / kBytes<T>;
template <class T>
constexpr int kPerChunk = kChunkBytes / kBytes<T>;
template <class T>
constexpr int kStepTerms = kStepChunks * kPerChunk<T>;

template <class T>
TW_INLINE float element(Chunk chunk, int i) {
  return T::widen(chunk[i / kPerWord<T>], i % kPerWord<T>);
}

template <class T>
TW_INLINE float load_element(Address from) {
  return T::widen(load_global<typename T::Bits>(from), 0);
}

template <class T, Word (*Narrow)(const float*) = T::narrow>
TW_INLINE Chunk make_chunk(const float (&values)[kPerChunk<T>]) {
  Chunk chunk;
  TW_UNROLL for (int i = 0; i < 4; ++i) chunk[i] = Narrow(values + i * kPerWord<T>);
  return chunk;
}

// Stores the first `count` elements, `stride` bytes apart. A whole vector is all or nothing.
template <class T, class Words>
TW_INLINE void store_elements(Address to, Index stride, bool whole, Words words, int count) {
  if (whole) {
    if (count > 0) store_global(to, words);
    return;
  }
  TW_UNROLL for (int i = 0; i < int{sizeof words} / kBytes<T>; ++i) {
    const Word word = words[i / kPerWord<T>] >> (i % kPerWord<T> * 16);
    if (i < count) store_global(to + i * stride, static_cast<typename T::Bits>(word));
  }
}

// Declares kernels for each element type: kernels(name in the kernel's name, type).
#define TW_FOR_EACH_TYPE(kernels) kernels(f32, F32) kernels(f16, F16) kernels(bf16, Bf16)

}  // namespace tw::gpu
