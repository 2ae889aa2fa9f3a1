// What tests may ask of the emulator. The environment chooses the machine:
//   EMULATED_GPU         architectures, separated by commas: one for each device. Empty for none
//   EMULATED_GPU_COUNTS  a file that gains a line of JSON for each launch
//   EMULATED_GPU_DRIVER  the driver's version number
//   EMULATED_GPU_FAULT   HOW:PATTERN makes the kernels whose name matches the shell pattern faulty.
//                        They write some values `wrong`, are `idle`, or `crash`
#pragma once

#include <cstddef>

extern "C" {

// Makes the runtime's calls whose name contains `name` fail with `status`: `count` of them, after
// letting `skipped` pass.
void emulator_fail(const char* name, int status, int skipped, int count);

// The runtime's calls since the last call of this, one on each line. A launch's line goes on with
// its device, stream, workgroups and kernel.
const char* emulator_take_calls();

// Lets kernels use host memory that the test owns, or with 0 bytes stops them.
void emulator_adopt(const void* start, size_t bytes);
size_t emulator_allocations();

// Says that this stream is being captured into a graph; null for none. Its launches still run.
void emulator_capture(void* stream);

// Which workgroups a launch runs, unless the product made the stream. The sample is the first, the
// last, and those around each quarter.
enum class Workgroups { kAll, kSample, kNone };
void emulator_run_workgroups(Workgroups which);

// Launches a twin that has no code object, and returns its fault, or an empty string.
const char* emulator_launch(const char* kernel, unsigned workgroups, unsigned threads,
                            const void* arguments);

// Row · 32 + column of the element that a lane holds in a slot of A (0), B (1) or D (2).
unsigned emulator_cell(int instruction, int matrix, unsigned lane, unsigned slot);
}
