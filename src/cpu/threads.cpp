#include "cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>
#include <thread>

#include "core/error.h"
#include "cpu/kernels.h"
#include "cpu/scratch.h"
#include "cpu/sleeping_pool.h"

namespace tw::cpu {
namespace {

// A host's threads do not survive a fork, and libgomp waits for them for ever. So a pool is used
// only in the process that it was given in.
std::atomic<int> fork_count;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });

// Also sees a fork that happened before this library was loaded.
bool forked_without_exec() {
  constexpr size_t kFlagsField = 6;
  constexpr Index kForkNoExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  const auto fields = words(std::string_view(status).substr(status.rfind(')') + 1));
  return fields.size() > kFlagsField &&
         (parse_integer(fields[kFlagsField], "process flags") & kForkNoExec) != 0;
}

// LLVM's and Intel's runtimes export GCC's entry point too.
void run_on_openmp(void* entry, int threads, void (*work)(void*), void* argument) {
  using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
  reinterpret_cast<Parallel>(entry)(work, argument, threads, 0);
}

struct Loop {
  Index tasks, grain;
  int threads;
  const void* body;
  void (*call)(const void*, Index, std::byte*);
  std::atomic<int> joined = 0;
  std::atomic<Index> next = 0;

  static void work(void* erased) {
    auto& loop = *static_cast<Loop*>(erased);
    if (loop.joined++ >= loop.threads) return;
    std::byte* scratch = thread_scratch();
    if (!scratch) return;
    for (Index first = loop.next.fetch_add(loop.grain); first < loop.tasks;
         first = loop.next.fetch_add(loop.grain)) {
      const Index end = min(first + loop.grain, loop.tasks);
      for (Index task = first; task < end; ++task) loop.call(loop.body, task, scratch);
    }
  }
};

void require_scratch() {
  if (thread_scratch()) return;
  throw Error(Fault::kOutOfMemory,
              concat("cannot map this thread's buffer of ", format_bytes(kScratchBytes)));
}

}  // namespace

HostPool HostPool::in_this_process(Run run, void* pool, int threads) {
  return {run, pool, threads, fork_count};
}

HostPool openmp_pool(const char* library, int threads) {
  // The handle stays open, so that the runtime cannot be unloaded under a plan.
  void* handle = forked_without_exec() ? nullptr : dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* entry = handle ? dlsym(handle, "GOMP_parallel") : nullptr;
  return HostPool::in_this_process(entry ? run_on_openmp : nullptr, entry, threads);
}

int available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

Threads::Threads(Index count, HostPool host) : host_(host), count_(static_cast<int>(count)) {
  if (count_ == 0) count_ = host.threads > 0 ? host.threads : available_cores();
}

// A request for more threads than the host has goes to the library's own pool.
bool Threads::uses_host() const {
  return host_.run && host_.forks == fork_count && count_ <= host_.threads;
}

Threads Threads::for_work(double seconds) const {
  const double worthwhile_seconds = uses_host() ? 15e-6 : 50e-6;
  Threads fewer = *this;
  fewer.count_ = static_cast<int>(std::clamp<double>(seconds / worthwhile_seconds, 1, count_));
  return fewer;
}

void Threads::prepare() const {
  require_scratch();
  if (count_ > 1 && !uses_host()) grow_pool(count_ - 1);
}

void Threads::run(Index tasks, const void* body,
                  void (*call)(const void*, Index, std::byte*)) const {
  require_scratch();
  const auto threads = static_cast<int>(clamp(tasks, 1, count_));
  Loop loop{tasks, max(tasks / (Index{64} * threads), 1), threads, body, call};
  if (threads > 1 && uses_host()) {
    // Always the whole pool: OpenMP ends and restarts threads when a team's size changes.
    host_.run(host_.pool, host_.threads, Loop::work, &loop);
  } else if (threads > 1) {
    run_on_pool(threads - 1, Loop::work, &loop);
  }
  // Runs everything if there is one thread, or if no other could map its buffer.
  loop.joined = 0;
  Loop::work(&loop);
}

}  // namespace tw::cpu
