#include "workgroup.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "counters.h"
#include "hooks.h"
#include "memory.h"

// Saves the callee-saved registers and the stack pointer, and resumes another stack. swapcontext
// would make a system call each time. It follows Linux's calling convention on Windows too.
extern "C" [[gnu::sysv_abi]] void emulator_switch(void** save, void* resume);
asm(R"(
  .text
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

unsigned current_thread, current_workgroup;

namespace {

// Not a power of two, so that the stacks' tops fall in different cache sets.
constexpr size_t kStackBytes = (size_t{64} << 10) + 576;

enum class Wait { kStart, kWave, kBarrier, kDone };
using Operation = void (*)(void* const*, unsigned);

struct Fibre {
  void* stack;
  Wait wait;
  Operation operation;
};

Workgroup running;
Fibre fibres[kMostThreads];
void* wave_operands[kMostThreads];
alignas(64) char stacks[kMostThreads][kStackBytes];
void* scheduler;
bool in_fibre;
std::string first_fault;

// Goes straight to the wave's next lane, and after the last one back to the scheduler.
void yield(Wait wait) {
  Fibre& fibre = fibres[current_thread];
  fibre.wait = wait;
  const unsigned next = current_thread + 1;
  if (next % running.wave_lanes == 0 || !first_fault.empty())
    return emulator_switch(&fibre.stack, scheduler);
  current_thread = next;
  emulator_switch(&fibre.stack, fibres[next].stack);
}

[[gnu::sysv_abi]] void fibre_main() {
  running.kernel(running.arguments);
  yield(Wait::kDone);
}

// Runs a wave to its next barrier or its end, and returns which.
Wait run_wave(unsigned first) {
  for (;;) {
    current_thread = first;
    in_fibre = true;
    emulator_switch(&scheduler, fibres[first].stack);
    in_fibre = false;
    const Fibre& lead = fibres[first];
    const bool together =
        std::all_of(fibres + first, fibres + first + running.wave_lanes, [&](const Fibre& f) {
          return f.wait == lead.wait && (f.wait != Wait::kWave || f.operation == lead.operation);
        });
    if (!together)
      fault("the lanes of a wave diverge at a barrier, a shuffle or a matrix instruction");
    if (first_fault.empty() && lead.wait == Wait::kWave)
      lead.operation(wave_operands + first, running.wave_lanes);
    if (!first_fault.empty()) return Wait::kDone;
    if (lead.wait != Wait::kWave) return lead.wait;
  }
}

}  // namespace

std::string run_workgroup(const Workgroup& workgroup) {
  running = workgroup;
  current_workgroup = workgroup.index;
  first_fault.clear();
  reset_shared(workgroup.shared_limit);
  for (unsigned thread = 0; thread < workgroup.threads; ++thread) {
    // Six registers, the entry point, and a return address that leaves the stack aligned for it.
    auto** top = reinterpret_cast<void**>(stacks[thread] + kStackBytes);
    top[-2] = reinterpret_cast<void*>(&fibre_main);
    fibres[thread] = {static_cast<void*>(top - 8), Wait::kStart, nullptr};
  }
  const unsigned waves = workgroup.threads / workgroup.wave_lanes;
  for (unsigned phase = 0;; ++phase) {
    unsigned finished = 0;
    for (unsigned turn = 0; turn < waves && first_fault.empty(); ++turn) {
      const unsigned wave = (turn + phase + workgroup.index) % waves;
      finished += run_wave(wave * workgroup.wave_lanes) == Wait::kDone ? 1 : 0;
      count_wave(wave * workgroup.wave_lanes, workgroup.wave_lanes);
    }
    if (finished > 0 && finished < waves) fault("only some waves reach a barrier");
    if (finished > 0) return first_fault;
    pass_barrier();
  }
}

void fault(const std::string& message) {
  if (first_fault.empty()) {
    first_fault = message + " (workgroup " + std::to_string(current_workgroup) + ", thread " +
                  std::to_string(current_thread) + ")";
  }
  if (in_fibre) yield(Wait::kDone);
}

void barrier() { yield(Wait::kBarrier); }

void across_wave(Operation operation, void* operands) {
  fibres[current_thread].operation = operation;
  wave_operands[current_thread] = operands;
  yield(Wait::kWave);
}

}  // namespace emulator
