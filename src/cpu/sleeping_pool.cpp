#include "cpu/sleeping_pool.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

#include "core/os.h"
#include "cpu/scratch.h"

namespace tw::cpu {
namespace {

struct Job {
  void (*work)(void*);
  void* argument;
  int wanted;  // Helpers that may still join.
  int active = 0;
  Job* next = nullptr;
};

class Pool {
 public:
  void grow(int helpers) {
    std::unique_lock lock(mutex_);
    if (threads_ >= helpers) return;
    try {
      for (; threads_ < helpers; ++threads_) os::start_helper_thread([this] { serve(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer helpers will do.
    }
    finished_.wait(lock, [&] { return ready_ == threads_; });
  }

  void run(Job& job) {
    const int helpers = job.wanted;
    std::unique_lock lock(mutex_);
    job.next = jobs_;
    jobs_ = &job;
    lock.unlock();
    for (int i = 0; i < helpers; ++i) posted_.notify_one();

    job.work(job.argument);

    lock.lock();
    Job** link = &jobs_;
    while (*link != &job) link = &(*link)->next;
    *link = job.next;
    finished_.wait(lock, [&] { return job.active == 0; });
  }

 private:
  void serve() {
    thread_scratch();
    std::unique_lock lock(mutex_);
    ++ready_;
    finished_.notify_all();
    for (;;) {
      Job* job = nullptr;
      posted_.wait(lock, [&] {
        job = jobs_;
        while (job && job->wanted == 0) job = job->next;
        return job != nullptr;
      });
      --job->wanted;
      ++job->active;
      lock.unlock();
      job->work(job->argument);
      lock.lock();
      if (--job->active == 0) finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  Job* jobs_ = nullptr;
  int threads_ = 0, ready_ = 0;
};

// Never destroyed, since its threads outlive main(). A forked child has none of those threads and
// may have inherited a held lock, so it starts a pool of its own.
std::atomic<Pool*> current_pool;
[[maybe_unused]] const bool kForkHandler =
    os::on_fork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool;
  if (existing) return *existing;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

void grow_pool(int helpers) { pool().grow(helpers); }

void run_on_pool(int helpers, void (*work)(void*), void* argument) {
  grow_pool(helpers);
  Job job{work, argument, helpers};
  pool().run(job);
}

}  // namespace tw::cpu
