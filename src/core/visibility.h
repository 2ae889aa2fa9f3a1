// Which keys a query may see, by position. Every attention kernel and the reference share it.
#pragma once

#include "core/index.h"

namespace tw {

struct Visibility {
  Index keys = 0;
  bool causal = false;
  Index diagonal = 0;  // Query i lines up with key i + diagonal.

  // The query sees the keys before this one.
  TW_INLINE Index end(Index query) const {
    return causal ? clamp(query + diagonal + 1, 0, keys) : keys;
  }
};

}  // namespace tw
