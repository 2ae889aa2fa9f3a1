#include "cpu/threads.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/error.h"
#include "core/os.h"
#include "cpu/kernels.h"
#include "cpu/scratch.h"
#include "cpu/sleeping_pool.h"

namespace tw::cpu {
namespace {

// A host's threads do not survive a fork, and libgomp waits for them for ever. So a pool is used
// only in the process that it was given in.
std::atomic<int> fork_count;
[[maybe_unused]] const bool kForkHandler = os::on_fork(nullptr, nullptr, [] { ++fork_count; });

// On Linux, LLVM's and Intel's runtimes export GCC's entry point too.
void run_on_openmp(void* entry, int threads, void (*work)(void*), void* argument) {
  using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
  reinterpret_cast<Parallel>(entry)(work, argument, threads, 0);
}

constexpr const char* kLlvmFork = "__kmpc_fork_call";

// On Windows they have only their own.
void run_on_llvm_openmp(void* library, int threads, void (*work)(void*), void* argument) {
  struct CallSite {
    std::array<int, 4> flags = {0, 2, 0, 0};
    const char* source = ";tilewave;parallel_for;0;0;;";
  };
  static CallSite site;
  using Member = void (*)(int* thread, int* place, void (*work)(void*), void* argument);
  const auto find = [&](const char* name) { return os::find_symbol(library, name); };
  const auto own_thread = reinterpret_cast<int (*)(CallSite*)>(find("__kmpc_global_thread_num"));
  const auto ask = reinterpret_cast<void (*)(CallSite*, int, int)>(find("__kmpc_push_num_threads"));
  const auto fork = reinterpret_cast<void (*)(CallSite*, int, Member, ...)>(find(kLlvmFork));
  const Member member = [](int*, int*, void (*run)(void*), void* on) { run(on); };
  ask(&site, own_thread(&site), threads);
  fork(&site, 2, member, work, argument);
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
  void* handle = os::forked_without_exec() ? nullptr : os::open_if_loaded(library);
  void* entry = handle ? os::find_symbol(handle, "GOMP_parallel") : nullptr;
  if (handle && !entry && os::find_symbol(handle, kLlvmFork)) {
    return HostPool::in_this_process(run_on_llvm_openmp, handle, threads);
  }
  return HostPool::in_this_process(entry ? run_on_openmp : nullptr, entry, threads);
}

Threads::Threads(Index count, HostPool host) : host_(host), count_(static_cast<int>(count)) {
  if (count_ == 0) count_ = host.threads > 0 ? host.threads : os::available_cores();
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
