#include "gpu/grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/text.h"
#include "gpu/kernel_names.h"

namespace tw::gpu {
namespace {

// The estimates' machine, for one compute unit. They only rank configurations and size launches.
constexpr double kMatrixFlops = 1.5e12, kFp32MatrixFlops = 4e11, kFmaFlops = 2e11;
// Beside fp32, these follow the issue cycles of the matmul's main loop.
constexpr double kTf32Flops = 9e11, kBf16x3Speedup = 1.3, kSlowBf16x3Speedup = 0.7;
constexpr double kGathersPerSecond = 7e9;
constexpr double kLaunchSeconds = 5e-6, kTaskSeconds = 1e-6, kUnitBytesPerSecond = 2e10;
constexpr Index kTasksInFlight = 2;  // On each compute unit, to hide one another's waits.

// A display driver resets the GPU after about two seconds. This leaves room for a GPU that is fifty
// times slower than the estimate.
constexpr double kLongestLaunchSeconds = 0.04;

constexpr Index kMostWorkgroups = Index{1} << 23;  // HIP counts a grid's threads in 32 bits.

bool has_matrix_cores(const Device& device, DType dtype) {
  return device.has(concat("matrix_", name(dtype)));
}

double unit_flops(const Device& device, DType dtype, Multiplier multiplier) {
  if (multiplier == Multiplier::kTf32) {
    if (device.has("matrix_tf32")) return kTf32Flops;
    return unit_flops(device, dtype, Multiplier::kMatrix) *
           (device.has("slow_bf16x3") ? kSlowBf16x3Speedup : kBf16x3Speedup);
  }
  if (multiplier == Multiplier::kFma || !has_matrix_cores(device, dtype)) return kFmaFlops;
  if (is_fp8(dtype)) return 2 * kMatrixFlops;
  return dtype == DType::kF32 ? kFp32MatrixFlops : kMatrixFlops;
}

// A step waits for its instructions, or for its share of the memory traffic.
double step_seconds(const Device& device, const Work& work) {
  const double step_bytes = work.bytes / volume(max(work.tiles, 1), max(work.steps, 1));
  const double flops = unit_flops(device, work.dtype, work.multiplier) * work.efficiency;
  return kTasksInFlight * std::max(work.step_flops / flops + work.step_gathers / kGathersPerSecond,
                                   step_bytes / kUnitBytesPerSecond);
}

Index task_slots(const Device& device) {
  return kTasksInFlight * device.properties().compute_units;
}

}  // namespace

// With shift = ⌈log₂ value⌉, the quotient is exact for every dividend below 2⁶³.
Divisor divisor(Index value) {
  const auto positive = static_cast<std::uint64_t>(max(value, 1));
  const auto shift = static_cast<int>(std::bit_width(positive - 1));
  const __uint128_t multiplier = ((__uint128_t{1} << (63 + shift)) + positive - 1) / positive;
  return {max(value, 1), static_cast<std::uint64_t>(multiplier), shift};
}

DType precision(const Device& device, DType dtype) {
  return has_matrix_cores(device, dtype) ? dtype : DType::kF32;
}

std::string_view tf32_precision(const Device& device) {
  if (device.has("matrix_tf32")) return "tf32";
  return device.has("matrix_bf16x3") ? "bf16x3" : "";
}

Index useful_splits(const Device& device, const Work& work, Index least_steps) {
  const Index to_fill =
      min(ceil_div(task_slots(device), max(work.tiles, 1)), work.steps / least_steps);
  const double to_shorten = volume(work.steps) * step_seconds(device, work) / kLongestLaunchSeconds;
  return max(max(to_fill, static_cast<Index>(std::ceil(std::min(to_shorten, volume(work.steps))))),
             1);
}

Grid::Grid(const Device& device, Work work, Index splits, Index max_workspace)
    : device_(&device), work_(std::move(work)), split_steps_(max(work_.steps / splits, 1)) {
  const Index most_partials = max(max_workspace / max(work_.partial_bytes, 1), 1);
  split_steps_ = max(split_steps_, ceil_div(work_.steps, most_partials));
  splits_ = divisor(ceil_div(work_.steps, split_steps_));
  tiles_at_once_ = work_.tiles;
  if (splits_.value > 1) {
    const Index wanted = ceil_div(2 * task_slots(device), splits_.value);
    tiles_at_once_ = min(work_.tiles, min(wanted, most_partials / splits_.value));
  }
  task_seconds_ = kTaskSeconds + volume(split_steps_) * step_seconds(device, work_);
}

Index Grid::workspace() const {
  const double bytes = volume(tiles_at_once_, splits_.value, work_.partial_bytes);
  return splits_.value == 1 ? 0 : static_cast<Index>(std::min(bytes, volume(kMaxElements)));
}

double Grid::seconds() const {
  const auto rounds = [&](double tasks) {
    return std::max(tasks / volume(task_slots(*device_)), 1.0);
  };
  const double turns = volume(max(ceil_div(work_.tiles, max(tiles_at_once_, 1)), 1));
  const double tiles = volume(work_.tiles) / turns;
  double seconds = kLaunchSeconds + rounds(tiles * volume(splits_.value)) * task_seconds_;
  if (splits_.value > 1) {
    const double slice_bytes =
        volume(splits_.value, work_.partial_bytes, work_.partial_share) / volume(work_.slices);
    seconds +=
        kLaunchSeconds + rounds(tiles * volume(work_.slices)) * slice_bytes / kUnitBytesPerSecond;
  }
  seconds *= turns;
  // A task that might trip the watchdog runs only if max_workspace forbids the split.
  return task_seconds_ > 2 * kLongestLaunchSeconds ? 2 * seconds : seconds;
}

void Grid::prepare() const {
  if (!rehearses(work_.kernel)) *kernel_ = device_->kernel(work_.op, work_.kernel);
}

void Grid::run(Pass& pass, const Queue& queue) const {
  if (work_.tiles == 0 || rehearses(work_.kernel)) return;
  const Device::Scope scope(*device_);
  for (Index first = 0; first < work_.tiles; first += tiles_at_once_) {
    const Index tiles = min(tiles_at_once_, work_.tiles - first);
    pass = {.first_tile = first,
            .splits = splits_,
            .slices = divisor(work_.slices),
            .partials = address(queue.workspace)};
    launch(pass, tiles * splits_.value, queue.stream);
    pass.merging = true;
    if (splits_.value > 1) launch(pass, tiles * work_.slices, queue.stream);
  }
}

void Grid::launch(Pass& pass, Index tasks, void* stream) const {
  const auto rounds = static_cast<Index>(std::max(kLongestLaunchSeconds / task_seconds_, 1.0));
  const Index slots = task_slots(*device_);
  const Index each = even_block(tasks, min(rounds * slots, kMostWorkgroups), slots);
  for (pass.first_task = 0; pass.first_task < tasks; pass.first_task += each) {
    device_->launch(*kernel_, min(each, tasks - pass.first_task), &pass, stream);
  }
}

}  // namespace tw::gpu
