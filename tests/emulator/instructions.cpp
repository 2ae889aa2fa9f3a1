// The instructions that work across a wave. The lane layouts are written from the vendors' manuals,
// apart from the kernels' own, and a test compares them with the output of AMD's calculator.
#include <algorithm>
#include <array>
#include <cstring>

#include "control.h"
#include "hooks.h"
#include "workgroup.h"

namespace emulator {
namespace {

enum Matrix { kA, kB, kD };

struct Cell {
  unsigned row, column;
};

struct Layout {
  unsigned lanes, terms;
  unsigned slots[3];  // A lane's elements of A, B and D.
  Cell (*cell)(Matrix, unsigned lane, unsigned slot);
};

// On AMD a lane keeps to one row of A, or one column of B or D. `along` is its place along that.
constexpr Cell amd_cell(Matrix matrix, unsigned lane, unsigned along) {
  return matrix == kA ? Cell{lane % 16, along} : Cell{along, lane % 16};
}

// In the order of Instruction.
constexpr Layout kLayouts[] = {
    {32,
     16,
     {16, 16, 8},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, m == kD ? 2 * slot + lane / 16 : slot);
     }},
    {32,
     16,
     {8, 8, 8},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane,
                       m == kD ? lane / 16 * 8 + slot : slot / 4 * 8 + lane / 16 * 4 + slot % 4);
     }},
    {64,
     16,
     {4, 4, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, lane / 16 * 4 + slot);
     }},
    {64,
     4,
     {1, 1, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, m == kD ? lane / 16 * 4 + slot : lane / 16);
     }},
    {64,
     8,
     {2, 2, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, lane / 16 * (m == kD ? 4 : 2) + slot);
     }},
    {32,
     16,
     {8, 4, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       const unsigned group = lane / 4, pair = lane % 4 * 2 + slot % 2;
       if (m == kB) return Cell{pair + slot / 2 * 8, group};
       return Cell{group + slot / 2 % 2 * 8, pair + slot / 4 * 8};
     }},
    {32,
     8,
     {4, 2, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       const unsigned group = lane / 4, member = lane % 4;
       if (m == kA) return Cell{group + slot % 2 * 8, member + slot / 2 * 4};
       return m == kB ? Cell{member + slot * 4, group}
                      : Cell{group + slot / 2 * 8, member * 2 + slot % 2};
     }},
    {32,
     16,
     {8, 8, 8},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, lane / 16 * 8 + slot);
     }},
    {64,
     32,
     {8, 8, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, lane / 16 * (m == kD ? 4 : 8) + slot);
     }},
    {32,
     32,
     {16, 8, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       const unsigned group = lane / 4, member = lane % 4, quad = member * 4 + slot % 4;
       if (m == kA) return Cell{group + slot / 4 % 2 * 8, quad + slot / 8 * 16};
       return m == kB ? Cell{quad + slot / 4 * 16, group}
                      : Cell{group + slot / 2 * 8, member * 2 + slot % 2};
     }},
    {32,
     32,
     {16, 16, 8},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, lane / 16 * 8 + (m == kD ? slot : slot / 8 * 16 + slot % 8));
     }},
    {64,
     32,
     {8, 8, 4},
     [](Matrix m, unsigned lane, unsigned slot) {
       return amd_cell(m, lane, lane / 16 * (m == kD ? 4 : 8) + slot);
     }},
};

struct Operands {
  const float *a, *b;
  float* d;
};

template <size_t Which>
void run_matrix_instruction(void* const* erased, unsigned lanes) {
  constexpr Layout kLayout = kLayouts[Which];
  static constexpr auto kPlaces = [] {
    std::array<std::array<std::array<unsigned short, 16>, kMostLanes>, 3> places{};
    for (const Matrix m : {kA, kB, kD}) {
      for (unsigned lane = 0; lane < kLayouts[Which].lanes; ++lane) {
        for (unsigned slot = 0; slot < kLayouts[Which].slots[m]; ++slot) {
          const Cell cell = kLayouts[Which].cell(m, lane, slot);
          places[m][lane][slot] = cell.row * (m == kA ? kLayouts[Which].terms : 16) + cell.column;
        }
      }
    }
    return places;
  }();
  if (lanes != kLayout.lanes) return fault("a matrix instruction of another wave size");

  float a[16 * kLayout.terms] = {}, b[16 * kLayout.terms] = {}, d[256] = {};
  const auto of = [&](unsigned lane) -> const Operands& {
    return *static_cast<Operands*>(erased[lane]);
  };
  for (unsigned lane = 0; lane < lanes; ++lane) {
    for (unsigned slot = 0; slot < kLayout.slots[kA]; ++slot)
      a[kPlaces[kA][lane][slot]] = of(lane).a[slot];
    for (unsigned slot = 0; slot < kLayout.slots[kB]; ++slot)
      b[kPlaces[kB][lane][slot]] = of(lane).b[slot];
  }
  for (unsigned lane = 0; Instruction(Which) == Instruction::kRdna3Wmma && lane < 16; ++lane) {
    const auto differ = [](const void* x, const void* y) { return std::memcmp(x, y, 64) != 0; };
    if (differ(of(lane).a, of(lane + 16).a) || differ(of(lane).b, of(lane + 16).b)) {
      return fault("the two halves of the wave give WMMA different operands");
    }
  }
  using Row = float __attribute__((vector_size(32), aligned(4), may_alias));
  for (unsigned k = 0; k < kLayout.terms; ++k) {
    for (unsigned i = 0; i < 32; ++i) {
      reinterpret_cast<Row*>(d)[i] +=
          a[i / 2 * kLayout.terms + k] * reinterpret_cast<Row*>(b)[2 * k + i % 2];
    }
  }
  for (unsigned lane = 0; lane < lanes; ++lane) {
    for (unsigned slot = 0; slot < kLayout.slots[kD]; ++slot)
      of(lane).d[slot] += d[kPlaces[kD][lane][slot]];
  }
}

struct Exchange {
  std::uint32_t sent;
  unsigned from;
  std::uint32_t received;
};

void run_shuffle(void* const* erased, unsigned lanes) {
  for (unsigned lane = 0; lane < lanes; ++lane) {
    auto& own = *static_cast<Exchange*>(erased[lane]);
    if (own.from >= lanes) return fault("a shuffle from outside the wave");
    own.received = static_cast<Exchange*>(erased[own.from])->sent;
  }
}

void run_vote(void* const* votes, unsigned lanes) {
  const bool any =
      std::any_of(votes, votes + lanes, [](void* vote) { return *static_cast<bool*>(vote); });
  for (unsigned lane = 0; lane < lanes; ++lane) *static_cast<bool*>(votes[lane]) = any;
}

}  // namespace

void multiply(Instruction instruction, const float* a, const float* b, float* d) {
  constexpr std::array kRuns = {
      run_matrix_instruction<0>, run_matrix_instruction<1>,  run_matrix_instruction<2>,
      run_matrix_instruction<3>, run_matrix_instruction<4>,  run_matrix_instruction<5>,
      run_matrix_instruction<6>, run_matrix_instruction<7>,  run_matrix_instruction<8>,
      run_matrix_instruction<9>, run_matrix_instruction<10>, run_matrix_instruction<11>};
  Operands operands{a, b, d};
  across_wave(kRuns[static_cast<size_t>(instruction)], &operands);
}

std::uint32_t shuffle(std::uint32_t word, unsigned lane) {
  Exchange exchange{word, lane, 0};
  across_wave(run_shuffle, &exchange);
  return exchange.received;
}

bool any_lane(bool condition) {
  across_wave(run_vote, &condition);
  return condition;
}

unsigned uniform(unsigned value) {
  if (shuffle(value, 0) != value) fault("a value taken for uniform differs between lanes");
  return value;
}

}  // namespace emulator

unsigned emulator_cell(int instruction, int matrix, unsigned lane, unsigned slot) {
  const auto [row, column] =
      emulator::kLayouts[instruction].cell(emulator::Matrix(matrix), lane, slot);
  return row * 32 + column;
}
