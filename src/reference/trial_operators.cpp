#include "reference/trial_operators.h"

#include <cmath>
#include <random>

#include "core/elements.h"
#include "core/error.h"

namespace tw::reference {
namespace {

class Filler {
 public:
  Filler(const Buffers& data, std::uint64_t seed) : data_(data), random_(seed) {}

  // Or three layers in a row would overflow fp16.
  void fill(const SwigluProblem& p) {
    for (const int slot : {p.kW1, p.kW2, p.kW3}) {
      const float gain = 1 / std::sqrt(static_cast<float>(max(p[slot].sizes[1], 1)));
      for_each_element(p[slot], data_[slot], [&](std::byte* x) {
        write_number(p.dtype(), x, gain * read_number(p.dtype(), x));
      });
    }
  }

  void fill(const IndexingProblem& p) {
    const Index rows = p[p.parts().table].sizes[0];
    if (rows == 0 && p[p.kIndex].elements() > 0)
      throw invalid("shape: has no row for an index to name");
    draw(p, p.kIndex, [&] { return static_cast<Index>(random_() % rows); });
  }

  void fill(const SparsifyProblem& p) {
    constexpr Index kMasks[] = {0xcc33, 0x33cc, 0xa5a5, 0x5a5a, 0x9669, 0x6996, 0x8421, 0x0c63};
    if (p.how == Pruning::kGivenMask) draw(p, p.kMask, [&] { return kMasks[random_() % 8]; });
    if (p.how == Pruning::kUnpack) draw_positions(p, p.kPositions);
  }

  void fill(const SparseLinearProblem& p) { draw_positions(p, p.kPositions); }

 private:
  void draw(const TensorSlots& p, int slot, const auto& value) {
    for_each_element(p[slot], data_[slot],
                     [&](std::byte* x) { write_integer(p[slot].dtype, x, value()); });
  }

  void draw_positions(const TensorSlots& p, int slot) {
    constexpr Index kPairs[] = {0x4, 0x8, 0xc, 0x9, 0xd, 0xe};
    draw(p, slot, [&] {
      Index word = 0;
      for (std::uint64_t group = 0, bits = random_(); group < 8; ++group, bits /= 6) {
        word = word << 4 | kPairs[bits % 6];
      }
      return word;
    });
  }

  const Buffers& data_;
  std::mt19937_64 random_;
};

}  // namespace

void suit_to_operators(const Problem& problem, const Buffers& data, std::uint64_t seed) {
  std::visit(
      [&]<class P>(const P& p) {
        if constexpr (std::is_base_of_v<TensorSlots, P>) Filler(data, seed).fill(p);
      },
      problem);
}

}  // namespace tw::reference
