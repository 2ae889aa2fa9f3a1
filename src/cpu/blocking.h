// Chooses how to cut a nest, from a family's model of what each cut costs.
#pragma once

#include <functional>

#include "cpu/solvers.h"

namespace tw::cpu {

struct Cost {
  double cycles = 0;  // Of the whole nest.
  double excess = 0;  // Zero if the blocks fit the kernel's buffers.

  void require(double size, Index limit);
};

// How a family runs one nest.
struct Method {
  Kernel<ConvTask> kernel;
  ConvTask task;  // Without its boxes and pointers. The cut starts whole, but for its gaps.
  Cut units;      // Blocks are multiples of these.
  std::function<Cost(const Cut&)> cost;
};

// One block for each remainder of each loop.
void make_whole(Cut& cut, const Correlation& nest);

// Shrinks the blocks to the cheapest that fit, as far as a local search finds them.
void fit(Method& method);

// Shrinks them further until the threads have even shares, if that saves time. It leaves the loops
// of the sum alone, so the bits do not depend on the thread count. tasks(cut) counts the tasks.
void share_out(Method& method, bool sums_weights, Index threads,
               const std::function<Index(const Cut&)>& tasks);

// Some of a tensor's elements along one loop.
struct Run {
  Index length;
  bool contiguous;
};

// For a copy between a tensor and a buffer in which `columns` are consecutive.
double copy_cycles(const Device& device, double elements, Run columns, Run rows);

// One axis of the patch of the largest box and block.
Run patch_run(const Correlation& nest, const Cut& cut, int axis, bool consecutive = false);
double patch_pixels(const Correlation& nest, const Cut& cut, bool consecutive = false);

// For moving the weights of one block, with `lanes` consecutive in the buffer.
double weight_cycles(const Device& device, const Correlation& nest, const Cut& cut, Run lanes);

}  // namespace tw::cpu
