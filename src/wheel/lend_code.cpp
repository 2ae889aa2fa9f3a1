// The library's side of code_loan.h.
#include <new>

#include "tilewave/tilewave.h"
#include "wheel/code_loan.h"

extern "C" TW_API tw::gpu::LendCode tw_lend_code;

bool tw_lend_code(std::span<const tw::gpu::CodeObject>* objects) noexcept {
  try {
    *objects = tw::gpu::code_objects();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}
