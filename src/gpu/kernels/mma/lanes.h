// What the Mma traits have in common.
//
// A trait multiplies square tiles of kSide rows: sums += left · rightᵀ. A wave's lanes form kGroups
// groups of kSide. The lane at `position` in `group` holds kSums sums of column `position`.
//
// The terms come in blocks of one chunk for each group. Their order within a block does not matter
// so long as both operands agree, so most traits give each lane its group's chunk as it lies.
//
// A trait adds to or overrides what is here:
//   multiply(sums[], left, right[])    one tile of the left operand with several of the right
//   left, right(read, step)            a lane's operand, from read(tile's row, block's chunk)
//   share(chunk, step)                 the right operand, if each lane holds its group's chunk
//   staged(word)                       the form in which an operand's word is kept in LDS
#pragma once

#include "gpu/kernels/elements.h"

namespace tw::gpu {

template <int Wave, int Side>
struct Lanes {
  static constexpr int kWave = Wave, kSide = Side, kGroups = Wave / Side, kSums = Side / kGroups;
  static constexpr int kBlockChunks = kGroups;
  static constexpr int kSteps = 1;  // Calls of multiply for each block.
  using Sums = Vector<float, kSums>;
  using Left = Chunk;
  using Right = Chunk;

  // AMD numbers its lanes group by group, and NVIDIA position by position.
  static constexpr unsigned kPositionStep = Side == 16 ? 1 : kGroups;
  static constexpr unsigned kGroupStep = Side == 16 ? Side : 1;
  TW_INLINE static unsigned position() { return thread_index() / kPositionStep % kSide; }
  TW_INLINE static unsigned group() { return thread_index() / kGroupStep % kGroups; }

  // The word of the lane that has this position in another group.
  TW_INLINE static Word from_group(Word word, unsigned other) {
    return shuffle(word, position() * kPositionStep + other * kGroupStep);
  }

  // Sum i of a group belongs to row group · kRowsByGroup + i · kRowsBySum of the left tile.
  static constexpr unsigned kRowsByGroup = kSums, kRowsBySum = 1;

  TW_INLINE static Chunk left(const auto& read, int /*step*/) { return read(position(), group()); }
  TW_INLINE static Chunk right(const auto& read, int /*step*/) { return read(position(), group()); }
  TW_INLINE static Chunk share(Chunk own, int /*step*/) { return own; }
  TW_INLINE static Word staged(Word word) { return word; }
};

}  // namespace tw::gpu
