// A pointer for each thread, released when the thread ends. MinGW frees a thread_local object's
// storage before it runs the destructor, so the library has no such objects.
#pragma once

#include <pthread.h>

namespace tw {

class ThreadSlot {
 public:
  explicit ThreadSlot(void (*release)(void*)) noexcept
      : release_(release), has_key_(pthread_key_create(&key_, release) == 0) {}

  // Calls make() if this thread has none yet. Null if that or the system fails.
  void* get(const auto& make) const {
    if (!has_key_) return nullptr;
    if (void* known = pthread_getspecific(key_)) return known;
    void* made = make();
    if (!made || pthread_setspecific(key_, made) == 0) return made;
    release_(made);
    return nullptr;
  }

 private:
  void (*release_)(void*);
  pthread_key_t key_{};
  bool has_key_;
};

}  // namespace tw
