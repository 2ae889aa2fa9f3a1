// Which keys a query may see, by position. Every attention kernel, on every device, shares it.
#pragma once

#include "core/index.h"

namespace tw {

// Empty unless begin < end.
struct Interval {
  Index begin = 0, end = 0;

  TW_INLINE bool empty() const { return begin >= end; }
  TW_INLINE Index size() const { return max(end - begin, 0); }
  TW_INLINE Interval shifted(Index by) const { return {begin + by, end + by}; }
  TW_INLINE Interval within(const Interval& other) const {
    return {max(begin, other.begin), min(end, other.end)};
  }
  TW_INLINE bool holds(const Interval& other) const {
    return begin <= other.begin && other.end <= end;
  }
  // The block of this number, if blocks are `size` long.
  TW_INLINE Interval block(Index number, Index size) const {
    return Interval{0, size}.shifted(begin + number * size).within(*this);
  }
};

struct Mask {
  static constexpr Index kUnbounded = Index{1} << 58;

  // How far from its diagonal a query sees. Causal attention has a `right` of zero.
  Index left = kUnbounded, right = kUnbounded;
  Index sink_tokens = 0;  // Leading keys that `left` does not hide.
  bool top_left = false;  // The corner of the scores that the diagonal runs through.
};

// A sequence's keys fall in two zones. In each, a query sees one interval, whose ends never move
// back from one query to the next. So a kernel takes the zones in turn, and bounds a tile by its
// first and last query.
enum class Zone { kSinks, kWindow };

struct Visibility {
  Mask mask;
  Index queries = 0, keys = 0;

  // Query i lines up with key i + diagonal().
  TW_INLINE Index diagonal() const { return mask.top_left ? 0 : keys - queries; }

  TW_INLINE Interval keys_seen(Zone zone, Index query) const {
    const Index centre = query + diagonal(), end = min(centre + mask.right + 1, keys);
    if (zone == Zone::kSinks) return {0, min(end, mask.sink_tokens)};
    return {max(centre - mask.left, mask.sink_tokens), end};
  }

  // These two take at least one query.
  TW_INLINE Interval keys_seen_by_any(Zone zone, const Interval& rows) const {
    return {keys_seen(zone, rows.begin).begin, keys_seen(zone, rows.end - 1).end};
  }
  TW_INLINE Interval keys_seen_by_all(Zone zone, const Interval& rows) const {
    return {keys_seen(zone, rows.end - 1).begin, keys_seen(zone, rows.begin).end};
  }

  // The queries that see a key, if it is one of `keys`.
  TW_INLINE Interval viewers(Index key) const {
    const Index centre = key - diagonal();
    return {max(centre - mask.right, 0),
            key < mask.sink_tokens ? queries : min(centre + mask.left + 1, queries)};
  }

  // These two take at least one key.
  TW_INLINE Interval viewers_of_any(const Interval& some) const {
    const Interval first = viewers(some.begin);
    return {first.begin, max(first.end, viewers(some.end - 1).end)};
  }
  TW_INLINE Interval viewers_of_all(const Interval& some) const {
    const Index first_in_window = clamp(mask.sink_tokens, some.begin, some.end - 1);
    return {viewers(some.end - 1).begin, viewers(first_in_window).end};
  }
};

}  // namespace tw
