// Seeded problem lines, with ragged sizes and odd strides.
#pragma once

#include <initializer_list>
#include <random>
#include <string>

#include "core/direction.h"
#include "core/tensor.h"

namespace tw::test {

class RandomProblems {
 public:
  // With a unit of 8, the sizes and strides that matter keep 16-byte chunks aligned.
  explicit RandomProblems(std::uint64_t seed, Index unit = 1) : random_(seed), unit_(unit) {}

  std::string matmul();
  std::string conv();                // In any direction, transposed or not, as are the next five.
  std::string thin_conv();           // Depthwise, or with very few channels on one side.
  std::string depthwise_conv();      // In two dimensions, with a small filter and no dilation.
  std::string narrow_groups_conv();  // The same, with groups of one to four vectors.
  std::string small_filter_conv();   // At most three taps on each axis, for each stride phase.
  std::string large_filter_conv();
  std::string attention();  // Forward, on a batch, with a causal mask or a bias at most.
  enum class Keys { kBatched, kPacked, kPaged };
  std::string attention(Keys storage, Direction direction);  // With any options.
  std::string merge(Direction direction);
  std::string append();

 private:
  // A convolution's sizes. The input is the tensor that the filter slides over.
  struct ConvShape {
    Index groups = 1, channels = 1, filters = 1;
    Sizes taps{}, stride{}, dilation{};
    Index most_outputs = 1, most_padding = 3;
  };
  std::string conv(const ConvShape& shape);
  std::string banded_conv(ConvShape shape, Index most_taps);
  std::string mask_and_scores(Index sequences, Index heads);
  Index between(Index low, Index high) { return low + Index(random_() % (high - low + 1)); }
  bool one_in(Index count) { return between(1, count) == 1; }
  Index size(Index most);  // Small sizes are as likely as large ones.
  Index units(Index most) { return round_up(size(most), unit_); }
  std::string pick(std::initializer_list<const char*> words);
  // Often nothing; else axes in any order, with gaps, reversed, or for an input broadcast.
  std::string strides(const std::string& name, const Sizes& sizes, bool channels_last = false,
                      bool is_result = false);

  std::mt19937_64 random_;
  Index unit_;
};

}  // namespace tw::test
