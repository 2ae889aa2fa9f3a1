// What clang spells alike for AMD and NVIDIA.
#pragma once

#define TW_GLOBAL __attribute__((device))
#define TW_UNROLL _Pragma("unroll")

namespace tw::gpu {

template <class Value>
using GlobalPointer = __attribute__((address_space(1))) Value*;

template <class Value>
TW_INLINE Value load_global(Address from) {
  return *reinterpret_cast<GlobalPointer<Value>>(from);  // NOLINT(*-no-int-to-ptr)
}

template <class Value>
TW_INLINE void store_global(Address to, Value value) {
  *reinterpret_cast<GlobalPointer<Value>>(to) = value;  // NOLINT(*-no-int-to-ptr)
}

TW_INLINE void raise_global(Address at, std::uint32_t least) {
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  __scoped_atomic_fetch_max(reinterpret_cast<GlobalPointer<std::uint32_t>>(at), least,
                            __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

template <class Value>
TW_INLINE Value& shared() {
  __attribute__((shared)) Value value;
  return value;
}

template <class Value>
TW_INLINE Value load_shared(const Value* from) {
  return *from;
}

template <class Value>
TW_INLINE void store_shared(Value* to, Value value) {
  *to = value;
}

}  // namespace tw::gpu
