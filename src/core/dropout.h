// Dropout's mask: a hash of the seed and a score's coordinates, so that no tiling, thread or device
// changes it, and the backward pass finds it again. `Words` is one 32-bit word or a vector of them.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace tw {

// A bijection in which each input bit flips each output bit half the time. The multipliers are from
// Chris Wellons's hash-prospector search.
template <class Words>
TW_INLINE Words scrambled(Words x) {
  x = (x ^ x >> 16) * 0x21f0aaadU;
  x = (x ^ x >> 15) * 0x735a2d97U;
  return x ^ x >> 15;
}

// Each query and each key of one head has a word. Consecutive ones are a fixed step apart.
class DropoutWords {
 public:
  static constexpr std::uint32_t kQueryStep = 0x9e3779b9, kKeyStep = 0x6a09e667;

  TW_INLINE DropoutWords(std::uint64_t seed, Index sequence, Index head) {
    const std::uint32_t high = scrambled(low_bits(seed >> 32) + kKeyStep);
    const std::uint32_t both = scrambled(low_bits(seed) ^ high);
    first_query_ = scrambled(scrambled(both + low_bits(sequence) * kQueryStep) ^ low_bits(head));
    first_key_ = scrambled(first_query_ + high);
  }

  TW_INLINE std::uint32_t query(Index i) const { return first_query_ + low_bits(i) * kQueryStep; }
  TW_INLINE std::uint32_t key(Index j) const { return first_key_ + low_bits(j) * kKeyStep; }

 private:
  TW_INLINE static std::uint32_t low_bits(std::uint64_t x) { return static_cast<std::uint32_t>(x); }

  std::uint32_t first_query_, first_key_;
};

struct Dropout {
  std::uint32_t threshold = 0;  // p · 2³²; zero if nothing is dropped.
  float kept_scale = 1;         // 1 / (1 − p), or zero if everything is.

  // The two words may come in either order.
  template <class Words>
  TW_INLINE auto keeps(Words query, Words key) const {
    return scrambled(query ^ key) >= threshold;
  }
};

}  // namespace tw
