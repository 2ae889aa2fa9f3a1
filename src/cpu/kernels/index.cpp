// Gathers and scatters rows, a line at a time.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/pack.h"

namespace tw::cpu::TW_ISA {
namespace {

constexpr Index kBlockLines = 256;  // A long sum goes in blocks, to keep its accuracy.

struct IndexBuffers {
  alignas(kLineBytes) float factors[kIndexColumns], block[kIndexColumns], total[kIndexColumns];
};
static_assert(sizeof(IndexBuffers) <= kScratchBytes / 2, "the solver uses the other half");

template <DType T>
struct Line {
  std::byte* start;
  Index stride;
};

// These two move a vector of columns, and a single one.
struct Vectors {
  template <DType T>
  TW_INLINE static Vec get(Line<T> line, Index j) {
    return load_elements<T>(line.start + j * size_of(T));
  }
  template <DType T>
  TW_INLINE static void put(Line<T> line, Index j, Vec x) {
    store_elements<T>(line.start + j * size_of(T), x);
  }
  TW_INLINE static Vec get(const float* buffer, Index j) { return load(buffer + j); }
  TW_INLINE static void put(float* buffer, Index j, Vec x) { store(buffer + j, x); }
};
struct Singles {
  template <DType T>
  TW_INLINE static float get(Line<T> line, Index j) {
    return load_element<T>(line.start + j * line.stride);
  }
  template <DType T>
  TW_INLINE static void put(Line<T> line, Index j, float x) {
    store_element<T>(line.start + j * line.stride, x);
  }
  TW_INLINE static float get(const float* buffer, Index j) { return buffer[j]; }
  TW_INLINE static void put(float* buffer, Index j, float x) { buffer[j] = x; }
};

template <DType T>
class Mover {
 public:
  Mover(const IndexTask& task, std::byte* scratch)
      : task_(task),
        call_(task.call),
        b_(buffers_in<IndexBuffers>(scratch)),
        width_(task.columns.size()) {
    const auto is_contiguous = [](const IndexedRows& x) {
      return !x.data || x.column_stride == size_of(T);
    };
    if (is_contiguous(call_.table) && is_contiguous(call_.picked) && is_contiguous(call_.source)) {
      in_vectors_ = width_ / kLanes * kLanes;
    }
    if (!call_.scaling.data) {
      store(b_.factors, splat(call_.alpha));
      return;
    }
    factor_mask_ = -1;
    pack<Floats>(call_.scaling.from(0, task.columns.begin).source(), 1, width_, {b_.factors, 0, 1});
    for (Index j = 0; j < width_; ++j) b_.factors[j] *= call_.alpha;
  }

  void gather() {
    const bool sums = call_.scaling_gradient.data != nullptr;
    if (sums) start_sum();
    for (Index i = task_.rows.begin; i < task_.rows.end; ++i) {
      const Index row = read_integer(call_.index.dtype, call_.index.at(0, i));
      for (Index line = task_.lines.begin; line < task_.lines.end; ++line) {
        const Line<T> from = at(call_.table, row, line), to = at(call_.picked, i, line);
        const auto move = [=, factor = factors()](auto by, Index j) {
          const auto found = by.get(from, j);
          by.put(to, j, factor(by, j) * found);
          return found;
        };
        if (sums) {
          add_term([=, source = at(call_.source, i, line)](auto by, Index j) {
            return by.get(source, j) * move(by, j);
          });
        } else {
          for_columns(move);
        }
      }
    }
    if (!sums) return;
    for (Index j = 0; j < width_; ++j) b_.total[j] = call_.alpha * (b_.total[j] + b_.block[j]);
    unpack(b_.total, 0, 1, width_, {call_.scaling_gradient.from(0, task_.columns.begin)});
  }

  void scatter() {
    const IndexEntry *entry = task_.entries, *const end = entry + task_.entry_count;
    for (Index row = task_.rows.begin; row < task_.rows.end; ++row) {
      if (task_.accumulates && entry == end) return;
      if (task_.accumulates) row = entry->table_row;
      const IndexEntry* first = entry;
      while (entry != end && entry->table_row == row) ++entry;
      for (Index line = task_.lines.begin; line < task_.lines.end; ++line) {
        scatter_line(at(call_.table, row, line), line, first, entry - first);
      }
    }
  }

 private:
  TW_INLINE void scatter_line(Line<T> to, Index line, const IndexEntry* entries, Index count) {
    const auto write = [&](const auto& sum) TW_INLINE_LAMBDA {
      const auto factor = factors();
      if (task_.accumulates) {
        for_columns(
            [=](auto by, Index j) { by.put(to, j, by.get(to, j) + factor(by, j) * sum(by, j)); });
      } else {
        for_columns([=](auto by, Index j) { by.put(to, j, factor(by, j) * sum(by, j)); });
      }
    };
    const auto term = [&](Index i) {
      return [from = at(call_.picked, entries[i].picked_row, line)](auto by, Index j) {
        return by.get(from, j);
      };
    };
    if (count == 0)
      return for_columns([=](auto by, Index j) { by.put(to, j, decltype(by.get(to, j)){}); });
    if (count == 1) return write(term(0));
    start_sum();
    for (Index i = 0; i < count; ++i) add_term(term(i));
    write([&](auto by, Index j) { return by.get(b_.total, j) + by.get(b_.block, j); });
  }

  TW_INLINE auto factors() const {
    return
        [all = b_.factors, mask = factor_mask_](auto by, Index j) { return by.get(all, j & mask); };
  }

  void start_sum() {
    clear(b_.block, width_);
    clear(b_.total, width_);
    terms_ = 0;
  }

  template <class Term>
  TW_INLINE void add_term(const Term term) {
    for_columns([=, block = b_.block](auto by, Index j) {
      by.put(block, j, by.get(block, j) + term(by, j));
    });
    if (++terms_ % kBlockLines != 0) return;
    for (Index j = 0; j < width_; ++j) b_.total[j] += b_.block[j];
    clear(b_.block, width_);
  }

  TW_INLINE Line<T> at(const IndexedRows& tensor, Index row, Index line) const {
    return {tensor.at(row, line, task_.columns.begin), tensor.column_stride};
  }

  template <class Body>
  TW_INLINE void for_columns(const Body body) const {
    const Index in_vectors = in_vectors_, width = width_;
    for (Index j = 0; j < in_vectors; j += kLanes) body(Vectors{}, j);
    for (Index j = in_vectors; j < width; ++j) body(Singles{}, j);
  }

  const IndexTask& task_;
  const IndexCall& call_;
  IndexBuffers& b_;
  Index width_, in_vectors_ = 0, terms_ = 0;
  Index factor_mask_ = 0;  // With no scaling, one vector of factors serves every column.
};

}  // namespace

void gather(const IndexTask& task, std::byte* scratch) {
  with_dtype(task.call.dtype, [&](auto dtype) { Mover<dtype>(task, scratch).gather(); });
}

void scatter(const IndexTask& task, std::byte* scratch) {
  with_dtype(task.call.dtype, [&](auto dtype) { Mover<dtype>(task, scratch).scatter(); });
}

}  // namespace tw::cpu::TW_ISA
