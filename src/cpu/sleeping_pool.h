// The library's own threads, for hosts that have no pool to share. They never spin, which would
// slow the host's other work.
#pragma once

namespace tw::cpu {

// Starts threads until the pool has `helpers`, or the system refuses more.
void grow_pool(int helpers);

// Calls work(argument) on this thread and on up to `helpers` idle threads, and waits for them.
// `work` must finish the whole job even if no helper joins in.
void run_on_pool(int helpers, void (*work)(void*), void* argument);

}  // namespace tw::cpu
