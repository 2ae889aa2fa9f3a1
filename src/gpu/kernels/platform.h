// What the kernels need of a GPU, apart from its matrix instruction. The build names one file of
// platform/ in TW_PLATFORM_HEADER, which provides:
//   TW_KERNEL, TW_GLOBAL, TW_UNROLL      define a kernel or a device variable; unroll a loop
//   shared<Type>()                       the workgroup's one value of this type, in LDS
//   thread_index(), workgroup_index(), barrier()
//   shuffle(word, lane)                  the word that another lane of the wave passes
//   any_lane(condition)                  whether it holds in any lane of the wave
//   uniform(x)                           x, which all lanes share, in a scalar register
//   fresh(x)                             x, but what depends on it is computed here, and not
//                                        earlier, where it would hold registers through a loop
//   reread(arguments)                    the same, for what is read from a kernel's arguments
//   parked(value)                        the same value, which all lanes share, kept out of vector
//                                        registers until the next of its type is parked
//   keep_order()                         stops the compiler moving instructions across it
//   keep_reads_ahead()                   the same, for memory and matrix instructions only
//   pick_bytes(word, picks)              for each byte of picks, that byte of the word or kZeroByte
//   raise_global(address, word)          an atomic maximum
//   load_global, store_global, load_shared, store_shared, exp2, log2, reciprocal
#pragma once

#include <cstdint>

#include "gpu/kernels/arguments.h"

#include TW_PLATFORM_HEADER

// What a load reads in place of padding, so that the main loops need no branch.
extern "C" {
// NOLINTNEXTLINE(misc-definitions-in-headers): each code object has its own.
TW_GLOBAL std::uint32_t tw_zero_words[4] __attribute__((aligned(16)));
}

namespace tw::gpu {

TW_INLINE Address or_zeros(bool valid, Address address) {
  return valid ? address : reinterpret_cast<Address>(tw_zero_words);
}

}  // namespace tw::gpu
