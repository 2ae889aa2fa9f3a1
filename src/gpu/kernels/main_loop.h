// The tile main loop. Matmul, convolution and the scores of wide heads differ only in its sources.
#pragma once

#include "gpu/kernels/stage.h"

namespace tw::gpu {

template <class T, int Rows, int Columns, Fetch LeftFetch, Fetch RightFetch,
          int Chunks = kStepChunks>
struct OperandTiles {
  SharedTile<LeftOrder<T, Rows>, Rows, Chunks, LeftFetch> left;
  SharedTile<RightOrder, Columns, Chunks, RightFetch> right;
};

// Adds `steps` steps of left · rightᵀ to a wave's sums, which start at this row and column of the
// workgroup's. advance() moves both sources on by a step.
template <class WaveSums, class Tiles, class Left, class Right, class Advance,
          class LeftCodec = PlainCodec<typename WaveSums::Element, decltype(Tiles::left)::kFetch>,
          class RightCodec = PlainCodec<typename WaveSums::Element, decltype(Tiles::right)::kFetch>>
TW_INLINE void main_loop(WaveSums& sums, unsigned row, unsigned column, Tiles& tiles,
                         const Left& left, const Right& right, int steps, const Advance& advance,
                         const LeftCodec& left_codec = {}, const RightCodec& right_codec = {}) {
  using T = WaveSums::Element;
  using M = Mma<T>;
  Stage<T, decltype(tiles.left), Left, LeftCodec> left_stage(left, left_codec);
  Stage<T, decltype(tiles.right), Right, RightCodec> right_stage(right, right_codec);
  left_stage.fetch(left);
  right_stage.fetch(right);

  for (; steps > 0; --steps) {
    barrier();
    left_stage.commit(tiles.left);
    right_stage.commit(tiles.right);
    advance();
    left_stage.fetch(left);
    right_stage.fetch(right);
    keep_order();
    barrier();
    sums.accumulate(tiles.left, row, [&](int j, unsigned block, int part) {
      return M::right(tiles.right.reader(column + j * M::kSide, block * M::kBlockChunks), part);
    });
    keep_order();
  }
}

}  // namespace tw::gpu
