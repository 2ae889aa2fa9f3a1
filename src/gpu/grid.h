// How a kernel's tasks are split and launched. The GPU solvers share it.
#pragma once

#include <bit>
#include <initializer_list>
#include <memory>
#include <string>

#include "core/matrices.h"
#include "core/offer.h"
#include "gpu/device.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

constexpr Index kCacheLineBytes = 128;
constexpr Index kSliceSums = Index{8} * kThreads;  // One run for each thread of a merging task.

Divisor divisor(Index value);  // Zero counts as one.

inline int bits_to_hold(Index count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

inline Address address(const std::byte* pointer) { return reinterpret_cast<Address>(pointer); }

// Whether these strides or sizes in bytes, or these addresses, keep chunks aligned.
template <class... Bytes>
bool in_chunks(Bytes... bytes) {
  return ((bytes % kChunkBytes == 0) && ...);
}

inline bool rows_in_chunks(const Destination& matrix, Index columns) {
  return matrix.column_stride == size_of(matrix.dtype) &&
         in_chunks(address(matrix.data), matrix.row_stride, columns * matrix.column_stride);
}

inline Matrix as_argument(const Destination& matrix) {
  return {address(matrix.data), matrix.row_stride, matrix.column_stride};
}

// The type in which the device multiplies this one: itself on matrix cores, and otherwise fp32.
DType precision(const Device& device, DType dtype);

// What a kernel multiplies with.
enum class Multiplier {
  kMatrix,  // The Mma trait of its type, which is plain FMA where there are no matrix cores.
  kTf32,    // That of fp32 rounded to TF32, or split into bf16.
  kFma,
};

// "tf32" or "bf16x3", or empty if the device's code has no such kernels.
std::string_view tf32_precision(const Device& device);

// The work of one kernel on one problem.
struct Work {
  std::string_view op;
  std::string kernel;
  DType dtype = DType::kF32;
  Index tiles = 0;           // Of the output.
  Index steps = 0;           // In each tile's sum.
  double step_flops = 0;     // Padding included.
  double efficiency = 1;     // The kernel's speed beside that of the best.
  Index partial_bytes = 0;   // Set aside for one split of one tile,
  double partial_share = 1;  // and the share of them that it uses.
  Index slices = 1;          // The tasks that share the merging of a tile.
  double bytes = 0;          // That must come from memory and go to it, in all.
  Multiplier multiplier = Multiplier::kMatrix;
  double step_gathers = 0;  // The elements that a step loads one at a time.
};

// The number of splits that fills the device, and keeps each task short. One if none is needed.
Index useful_splits(const Device& device, const Work& work, Index least_steps);

class Grid {
 public:
  // Takes fewer tiles at once, or fewer splits, if it must to stay within `max_workspace`.
  Grid(const Device& device, Work work, Index splits, Index max_workspace = kMaxElements);

  Index split_steps() const { return split_steps_; }
  Index workspace() const;
  double seconds() const;

  // Loads the kernel. Copies of a grid share it.
  void prepare() const;

  // `pass` is the first member of the kernel's arguments.
  void run(Pass& pass, const Queue& queue) const;

 private:
  void launch(Pass& pass, Index tasks, void* stream) const;

  const Device* device_;
  Work work_;
  Index split_steps_;
  Divisor splits_;
  Index tiles_at_once_ = 0;  // Split tiles take turns at the workspace.
  double task_seconds_ = 0;
  std::shared_ptr<Device::Kernel> kernel_ = std::make_shared<Device::Kernel>();
};

// A configuration of one grid. arguments(buffers, queue) gives its kernel's.
template <class MakeArguments>
Configuration configure(std::string_view name, const Grid& grid, const MakeArguments& arguments) {
  return {.name = std::string(name),
          .seconds = grid.seconds(),
          .workspace = grid.workspace(),
          .prepare = [grid] { grid.prepare(); },
          .run =
              [grid, arguments](const Buffers& buffers, const Queue& queue) {
                auto a = arguments(buffers, queue);
                grid.run(a.pass, queue);
              }};
}

// A configuration that runs `best` on data that suits it, and otherwise `any`, since the alignment
// of the data is known only then. Each has a grid(), and run(buffers, queue).
template <class Plan>
Configuration configure(std::string_view name, std::string_view precision, const Plan& best,
                        const Plan& any) {
  return {.name = std::string(name),
          .precision = precision,
          .seconds = best.grid().seconds(),
          .workspace = max(best.grid().workspace(), any.grid().workspace()),
          .prepare =
              [first = best.grid(), second = any.grid()] {
                first.prepare();
                second.prepare();
              },
          .run =
              [best, any](const Buffers& buffers, const Queue& queue) {
                (best.suits(buffers) ? best : any).run(buffers, queue);
              }};
}

template <class Plan>
Configuration configure(std::string_view name, DType precision, const Plan& best, const Plan& any) {
  return configure(name, tw::name(precision), best, any);
}

}  // namespace tw::gpu
