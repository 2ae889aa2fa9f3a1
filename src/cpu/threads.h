// The one parallel loop. It runs on the host's pool if there is one, and else on the library's.
#pragma once

#include <cstddef>

#include "core/index.h"

namespace tw::cpu {

// A pool that belongs to the host program.
struct HostPool {
  // Calls work(argument) on up to `threads` threads, and returns when every call has.
  using Run = void (*)(void* pool, int threads, void (*work)(void*), void* argument);

  Run run = nullptr;
  void* pool = nullptr;
  int threads = 0;
  int forks = 0;  // Identifies the process whose threads these are.

  static HostPool in_this_process(Run run, void* pool, int threads);
};

// The OpenMP runtime that an already loaded library uses. Has no `run` if there is none.
HostPool openmp_pool(const char* library, int threads);

class Threads {
 public:
  // A count of 0 means all of the host's pool, or else every core.
  explicit Threads(Index count = 0, HostPool host = {});

  int count() const { return count_; }

  // The same, with no more threads than pay for their waking on this much work.
  Threads for_work(double seconds) const;

  // Starts threads and maps buffers now, so that a later loop allocates nothing.
  void prepare() const;

  // Calls body(task, scratch) once for each task, in no fixed order or assignment to threads.
  template <class Body>
  void parallel_for(Index tasks, const Body& body) const {
    run(tasks, &body, [](const void* erased, Index task, std::byte* scratch) {
      (*static_cast<const Body*>(erased))(task, scratch);
    });
  }

 private:
  void run(Index tasks, const void* body, void (*call)(const void*, Index, std::byte*)) const;
  bool uses_host() const;

  HostPool host_;
  int count_;
};

}  // namespace tw::cpu
