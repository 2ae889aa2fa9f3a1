// Prunes and packs a square of a matrix, or unpacks it. A thread has a tile of 4×4.
#include "gpu/kernels/partials.h"
#include "gpu/kernels/runs.h"
#include "gpu/kernels/scalars.h"
#include "gpu/kernels/sparsify_arguments.h"

namespace tw::gpu {

class SparsifyTask {
 public:
  TW_INLINE explicit SparsifyTask(const SparsifyArguments& a) : a_(a), call_(a.call) {
    Index down = SplitTask(a.pass).tile;
    first_[1] = take_digit(down, a.across) * kPrunedSide;
    first_[0] = down * kPrunedSide;
  }

  TW_INLINE void run() const {
    float x[16];
    call_.how == Pruning::kUnpack ? unpack(x) : prune(x);
    if (!call_.dense.data) return;
    TW_UNROLL for (int i = 0; i < 4; ++i) {
      const float line[] = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
      with_type(call_.dense.dtype,
                [&]<class T>(T) { line_of(call_.dense, i, a_.dense_in_chunks).store<T>(line); });
    }
  }

 private:
  static constexpr unsigned kTiles = kPrunedSide / 4;
  // Each tile's four positions, by its place along the side's rows and then along their terms.
  using Positions = Word[2][kTiles][kTiles + 1];

  // Side 0 is the matrix, and side 1 its transpose.
  TW_INLINE static unsigned tile(int side) {
    return side == 0 ? thread_index() / kTiles : thread_index() % kTiles;
  }
  TW_INLINE Index start(int side) const { return first_[side] + 4 * tile(side); }
  TW_INLINE Index size(int side) const { return side == 0 ? call_.rows : call_.columns; }

  TW_INLINE static Address address(const Destination& matrix, Index row, Index column) {
    return reinterpret_cast<Address>(matrix.at(row, column));
  }
  TW_INLINE Run line_of(const Destination& matrix, int i, bool in_chunks) const {
    const Index count = start(0) + i < size(0) ? clamp(size(1) - start(1), 0, 4) : 0;
    return {address(matrix, start(0) + i, start(1)), matrix.column_stride, static_cast<int>(count),
            in_chunks};
  }
  TW_INLINE Run values_of(int side, int i) const {
    const Destination& values = call_.packed[side].values;
    const bool exists =
        start(side) + i < size(side) && start(1 - side) < round_up(size(1 - side), kWordTerms);
    return {address(values, start(side) + i, start(1 - side) / 2), values.column_stride,
            exists ? 2 : 0, a_.values_in_chunks};
  }

  TW_INLINE void prune(float (&x)[16]) const {
    TW_UNROLL for (int i = 0; i < 4; ++i) {
      float line[] = {-0.0F, -0.0F, -0.0F, -0.0F};  // Adding to it keeps the sign of a zero.
      with_type(call_.input.dtype,
                [&]<class T>(T) { line_of(call_.input, i, a_.input_in_chunks).add_to<T>(line); });
      TW_UNROLL for (int j = 0; j < 4; ++j) x[4 * i + j] = line[j];
    }
    Word kept = tile_elements(size(0) - start(0), size(1) - start(1));
    if (kept != 0) {
      const Address mask = address(call_.mask, start(0) / 4, start(1) / 4);
      if (call_.how == Pruning::kGivenMask) {
        kept &= load_global<Word>(mask);
      } else {
        kept = choose(x, kept, call_.how);
        store_global(mask, kept);
      }
    }
    TW_UNROLL for (int e = 0; e < 16; ++e) x[e] = (kept >> e & 1) != 0 ? x[e] : 0;
    TW_UNROLL for (int side = 0; side < 2; ++side) {
      if (call_.packed[side].values.data) pack(x, kept, side);
    }
  }

  TW_INLINE void pack(const float (&x)[16], Word kept, int side) const {
    Word four = 0;
    TW_UNROLL for (int i = 0; i < 4; ++i) {
      const auto line = pack_line(x, kept, i, side == 1);
      with_type(call_.input.dtype, [&]<class T>(T) { values_of(side, i).store<T>(line.values); });
      four |= line.position << 4 * i;
    }
    auto& positions = shared<Positions>()[side];
    store_shared(&positions[tile(side)][tile(1 - side)], four);
    barrier();

    const unsigned row = thread_index() % kPrunedSide, word = thread_index() / kPrunedSide;
    const Index term = first_[1 - side] + word * kWordTerms;
    if (word >= kPrunedSide / kWordTerms || term >= size(1 - side)) return;
    if (first_[side] + row >= round_up(size(side), 4)) return;
    Word all = 0;
    TW_UNROLL for (unsigned group = 0; group < 8; ++group) {
      all |= (load_shared(&positions[row / 4][8 * word + group]) >> row % 4 * 4 & 15) << 4 * group;
    }
    store_global(address(call_.packed[side].positions, term / kWordTerms, first_[side] + row), all);
  }

  TW_INLINE void unpack(float (&x)[16]) const {
    const Packed& packed = call_.packed[0];
    TW_UNROLL for (int i = 0; i < 4; ++i) {
      const Run run = values_of(0, i);
      float two[] = {-0.0F, -0.0F};
      with_type(packed.values.dtype, [&]<class T>(T) { run.add_to<T>(two); });
      const Address word = address(packed.positions, start(1) / kWordTerms, start(0) + i);
      const Word position = load_global<Word>(or_zeros(run.count > 0, word)) >> tile(1) % 8 * 4;
      TW_UNROLL for (int j = 0; j < 4; ++j) x[4 * i + j] = unpacked(two[0], two[1], position, j);
    }
  }

  const SparsifyArguments& a_;
  const SparsifyCall& call_;
  Index first_[2];
};

TW_KERNEL(tw_sparsify, SparsifyArguments, SparsifyTask)

}  // namespace tw::gpu
