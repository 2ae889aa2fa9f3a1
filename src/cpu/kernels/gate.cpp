// SwiGLU's epilogue: the gate, or its derivative, on a block of sums that is still in the cache.
#include "cpu/kernels/activation.h"
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kRows = 8, kColumns = 128;  // Small enough for buffers on the stack.

struct Block {
  Index rows, columns;
  alignas(kLineBytes) float values[kRows * kColumns];

  Block(Index height, Index width) : rows(height), columns(width) {}

  TW_INLINE Vec get(Index i, Index j) const { return load(values + i * kColumns + j); }
  TW_INLINE void set(Index i, Index j, Vec x) { store(values + i * kColumns + j, x); }

  // With no data, zeros.
  void read(const Destination& from) {
    if (!from.data || columns % kLanes != 0) clear(values, rows * kColumns);
    if (from.data) pack<Floats>(from.source(), rows, columns, {values, kColumns, 1});
  }
  void write(const Destination& to) const {
    if (to.data) unpack(values, kColumns, rows, columns, {to});
  }
};

void run_block(const GateTask& task, Index row, Index column) {
  const Index rows = min(kRows, task.rows - row), columns = min(kColumns, task.columns - column);
  const GatedResult result = task.result.from(row, column);
  const auto sums = [&](int which, Index i, Index j) {
    return load(task.sums[which] + (row + i) * task.step + column + j);
  };
  const auto for_each_vector = [&](const auto& body) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; j += kLanes) body(i, j);
    }
  };
  Block first(rows, columns), second(rows, columns), hidden(rows, columns);
  if (result.step == GateStep::kApply) {
    Block first_bias(1, columns), second_bias(1, columns);
    first_bias.read(result.biases[0]);
    second_bias.read(result.biases[1]);
    for_each_vector([&](Index i, Index j) {
      const Vec pre1 = sums(0, i, j) + first_bias.get(0, j),
                pre2 = sums(1, i, j) + second_bias.get(0, j);
      first.set(i, j, pre1);
      second.set(i, j, pre2);
      hidden.set(i, j, Gate<Vec>{pre1, pre2, sigmoid(pre1)}.hidden());
    });
  } else {
    first.read(result.pre[0]);
    second.read(result.pre[1]);
    for_each_vector([&](Index i, Index j) {
      const Gate<Vec> gate{first.get(i, j), second.get(i, j), sigmoid(first.get(i, j))};
      first.set(i, j, gate.pre1_gradient(sums(0, i, j)));
      second.set(i, j, gate.pre2_gradient(sums(0, i, j)));
      hidden.set(i, j, gate.hidden());
    });
  }
  const Destination* pair = result.step == GateStep::kApply ? result.pre : result.gradients;
  first.write(pair[0]);
  second.write(pair[1]);
  hidden.write(result.output);
}

}  // namespace

void gate(const GateTask& task, std::byte* /*scratch*/) {
  for (Index row = 0; row < task.rows; row += kRows) {
    for (Index column = 0; column < task.columns; column += kColumns) run_block(task, row, column);
  }
}

}  // namespace tw::cpu::TW_ISA
