// Prunes and packs a square of a matrix, or unpacks it. Each lane has a tile of 4×4.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kSide = kSparsifySide, kTiles = kSide / 4, kWords = kSide / kWordTerms;

struct SparsifyBuffers {
  alignas(kLineBytes) float dense[kSide][kSide];
  alignas(kLineBytes) float values[2][kSide][kSide / 2];
  std::uint32_t positions[2][kWords][kSide];
};

class Square {
 public:
  Square(const SparsifyTask& task, std::byte* scratch)
      : call_(task.call),
        buffers_(buffers_in<SparsifyBuffers>(scratch)),
        first_{task.row, task.column},
        size_{min(kSide, call_.rows - task.row), min(kSide, call_.columns - task.column)} {}

  void prune() {
    __builtin_memset(buffers_.positions, 0, sizeof buffers_.positions);
    if (size_[0] < kSide || size_[1] < kSide)
      __builtin_memset(buffers_.dense, 0, sizeof buffers_.dense);
    pack<Floats>(call_.input.from(first_[0], first_[1]).source(), size_[0], size_[1],
                 {buffers_.dense[0], kSide, 1});
    // The tiles go on to the end of a word, to write the padding.
    for (Index i = 0; i < round_up(size_[0], kWordTerms) / 4; ++i) {
      for (Index j = 0; j < round_up(size_[1], kWordTerms) / 4; j += kLanes) prune_tiles(i, j);
    }
    write_packed(0);
    write_packed(1);
    write_dense();
  }

  void unpack_square() {
    const Packed packed = call_.packed[0].from(first_[0], first_[1] / kWordTerms);
    const Index groups = ceil_div(size_[1], 4);
    pack<Floats>(packed.values.source(), size_[0], 2 * groups,
                 {buffers_.values[0][0], kSide / 2, 1});
    for (Index i = 0; i < size_[0]; ++i) {
      for (Index j = 0; j < groups; ++j) {
        const float* two = &buffers_.values[0][i][2 * j];
        const auto word = read_unaligned<std::uint32_t>(packed.positions.at(j / 8, i));
        for (std::uint32_t place = 0; place < 4; ++place) {
          buffers_.dense[i][4 * j + place] = unpacked(two[0], two[1], word >> j % 8 * 4, place);
        }
      }
    }
    write_dense();
  }

 private:
  void prune_tiles(Index i, Index first) {
    Vec x[16];
    for (int e = 0; e < 16; ++e) {
      for (int lane = 0; lane < kLanes; ++lane) x[e][lane] = element(i, first + lane, e);
    }
    const Bits kept = find_masks(x, i, first);
    for (int e = 0; e < 16; ++e) x[e] = (kept >> e & 1U) != 0U ? x[e] : Vec{};
    for (int e = 0; e < 16 && call_.dense.data; ++e) {
      for (int lane = 0; lane < kLanes; ++lane) element(i, first + lane, e) = x[e][lane];
    }
    unroll<8>([&](auto n) TW_INLINE_LAMBDA {
      constexpr int kSideOf = n / 4, kLine = n % 4;
      if (!call_.packed[kSideOf].values.data) return;
      const auto line = pack_line(x, kept, kLine, kSideOf == 1);
      for (int lane = 0; lane < kLanes; ++lane) {
        const Index row = 4 * (kSideOf == 0 ? i : first + lane) + kLine;
        const Index group = kSideOf == 0 ? first + lane : i;
        buffers_.values[kSideOf][row][2 * group] = line.values[0][lane];
        buffers_.values[kSideOf][row][2 * group + 1] = line.values[1][lane];
        buffers_.positions[kSideOf][group >> 3][row] |= line.position[lane] << (group & 7) * 4;
      }
    });
  }

  float& element(Index i, Index j, int e) { return buffers_.dense[4 * i + e / 4][4 * j + e % 4]; }

  Bits find_masks(const Vec (&x)[16], Index i, Index first) const {
    const Index lanes = 4 * i < size_[0] ? clamp(ceil_div(size_[1], 4) - first, 0, kLanes) : 0;
    const auto mask = [&](Index lane) {
      return call_.mask.at(first_[0] / 4 + i, first_[1] / 4 + first + lane);
    };
    Bits kept = {};
    for (Index lane = 0; lane < lanes; ++lane) {
      kept[lane] = tile_elements(size_[0] - 4 * i, size_[1] - 4 * (first + lane));
      if (call_.how == Pruning::kGivenMask) kept[lane] &= read_unaligned<std::uint32_t>(mask(lane));
    }
    if (call_.how == Pruning::kGivenMask) return kept;
    kept = choose(x, kept, call_.how);
    for (Index lane = 0; lane < lanes; ++lane)
      write_unaligned<std::uint32_t>(mask(lane), kept[lane]);
    return kept;
  }

  void write_packed(int side) const {
    if (!call_.packed[side].values.data) return;
    const Packed to = call_.packed[side].from(first_[side], first_[1 - side] / kWordTerms);
    const Index words = ceil_div(size_[1 - side], kWordTerms);
    unpack(buffers_.values[side][0], kSide / 2, size_[side], words * kWordTerms / 2, {to.values});
    for (Index word = 0; word < words; ++word) {
      __builtin_memcpy(to.positions.at(word, 0), buffers_.positions[side][word],
                       4 * round_up(size_[side], 4));
    }
  }

  void write_dense() const {
    if (!call_.dense.data) return;
    unpack(buffers_.dense[0], kSide, size_[0], size_[1], {call_.dense.from(first_[0], first_[1])});
  }

  const SparsifyCall& call_;
  SparsifyBuffers& buffers_;
  Index first_[2], size_[2];
};
static_assert(kTiles % kLanes == 0);

}  // namespace

void sparsify(const SparsifyTask& task, std::byte* scratch) {
  Square square(task, scratch);
  task.call.how == Pruning::kUnpack ? square.unpack_square() : square.prune();
}

}  // namespace tw::cpu::TW_ISA
