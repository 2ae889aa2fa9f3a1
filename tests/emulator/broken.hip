// A small kernel, and the same with one fault at a time, to show that the emulator catches each.
#include "gpu/kernels/elements.h"

namespace tw::gpu {

enum class Flaw {
  none,
  load_past_end,
  store_past_end,
  misaligned,
  past_lds,
  unwritten_lds,
  no_barrier_after_write,
  no_barrier_before_write,
  skipped_barrier,
  divergent_shuffle,
  too_much_lds,
  bank_conflicts
};

// Reverses kThreads words, twice over, through LDS.
template <Flaw F>
struct Reverse {
  struct Words {
    Word values[F == Flaw::too_much_lds     ? 20'000
                : F == Flaw::bank_conflicts ? 32 * kThreads
                                            : kThreads];
  };
  static constexpr unsigned kApart = F == Flaw::bank_conflicts ? 32 : 1;

  explicit Reverse(const Address& address) : data(address) {}

  void run() const {
    Word* lds = shared<Words>().values;
    const unsigned i = thread_index();
    const Address own = data + Address{4} * i;
    Word word = load_global<Word>(own + (F == Flaw::load_past_end ? 4
                                         : F == Flaw::misaligned  ? 2
                                                                  : 0));
    for (int round = 0; round < 2; ++round) {
      if (F != Flaw::unwritten_lds || i != 7)
        store_shared(lds + i * kApart + (F == Flaw::past_lds ? 1 : 0), word + round);
      if (F == Flaw::skipped_barrier && i >= kThreads / 2) return;
      if (F != Flaw::no_barrier_after_write || round == 0) barrier();
      word = load_shared(lds + (kThreads - 1 - i) * kApart);
      if (F != Flaw::no_barrier_before_write) barrier();
    }
    if (F == Flaw::divergent_shuffle && i % 2 == 0) word = shuffle(word, 0);
    store_global(own + (F == Flaw::store_past_end ? 4 : 0), word);
  }

  Address data;
};

#define TW_BROKEN(flaw) TW_KERNEL(broken_##flaw, Address, Reverse<Flaw::flaw>)
TW_BROKEN(none)
TW_BROKEN(load_past_end)
TW_BROKEN(store_past_end)
TW_BROKEN(misaligned)
TW_BROKEN(past_lds)
TW_BROKEN(unwritten_lds)
TW_BROKEN(no_barrier_after_write)
TW_BROKEN(no_barrier_before_write)
TW_BROKEN(skipped_barrier)
TW_BROKEN(divergent_shuffle)
TW_BROKEN(too_much_lds)
TW_BROKEN(bank_conflicts)

}  // namespace tw::gpu
