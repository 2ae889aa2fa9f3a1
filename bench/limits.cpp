// Loops that run at the processor's limits, for the benchmark to time.
#include <cstdint>
#include <cstring>

namespace {

#if defined(__AVX512F__)
constexpr std::int64_t kLanes = 16;
#elif defined(__AVX__)
constexpr std::int64_t kLanes = 8;
#else
constexpr std::int64_t kLanes = 4;
#endif
using Vec = float __attribute__((vector_size(4 * kLanes)));

volatile float opaque = 0.5F;

}  // namespace

// Returns the floating-point operations done.
extern "C" [[gnu::visibility("default")]] std::int64_t multiply_add_loop(std::int64_t rounds) {
#ifdef __aarch64__
  constexpr std::int64_t kChains = 24;
#else
  constexpr std::int64_t kChains = 12;
#endif
  const Vec half = Vec{} + opaque;
  Vec chains[kChains];
#pragma GCC unroll 24
  for (Vec& chain : chains) chain = Vec{} + opaque;
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Vec& chain : chains) chain = chain * half + half;
  }
  Vec total{};
#pragma GCC unroll 24
  for (const Vec& chain : chains) total += chain;
  opaque = total[0] * 0 + 0.5F;
  return 2 * rounds * kChains * kLanes;
}

// Reads in four streams, which is faster than one. Returns the bytes read.
extern "C" [[gnu::visibility("default")]] std::int64_t read_loop(const float* data,
                                                                 std::int64_t count) {
  constexpr std::int64_t kStreams = 4;
  const std::int64_t length = count / kStreams / kLanes * kLanes;
  Vec sums[kStreams] = {};
  for (std::int64_t i = 0; i < length; i += kLanes) {
#pragma GCC unroll 4
    for (std::int64_t stream = 0; stream < kStreams; ++stream) {
      Vec values;
      std::memcpy(&values, data + stream * length + i, sizeof values);
      sums[stream] += values;
    }
  }
  opaque = (sums[0] + sums[1] + sums[2] + sums[3])[0] * 0 + 0.5F;
  return 4 * kStreams * length;
}
